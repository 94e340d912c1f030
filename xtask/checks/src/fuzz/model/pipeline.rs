//! Creates, drops, writes and reads that one connection sends without waiting, against the same done in turn.

use std::time::Duration;

use keyfold::net::Reply;
use keyfold::{Batch, Client, Condition, ErrorKind, Scan, Settings};

use super::TABLE;
use super::naive::{Row, Rows};
use crate::fuzz::choices::Choices;

/// Checks one reply, once all the requests have been sent.
type Check = Box<dyn FnOnce()>;

fn expect<T: 'static>(reply: Reply<T>, failure: Option<ErrorKind>) -> Check {
    Box::new(move || assert_eq!(reply.wait().err().map(|error| error.kind()), failure))
}

/// Drops the table, which holds `rows`, and sends more behind that. It gives the rows that are left.
pub(super) fn drop_and_go_on(client: &Client, rows: &Rows, choices: &mut Choices<'_>) -> Rows {
    let remote = client.table(TABLE).unwrap();
    remote.catch_up().wait().unwrap();
    let (count, expected) = (remote.count(Scan::all()), rows.len() as u64);
    let mut checks: Vec<Check> = vec![Box::new(move || assert_eq!(count.wait(), Ok(expected)))];
    checks.push(expect(client.drop_table(TABLE), None));

    let mut table = None::<(Settings, Rows)>;
    for _ in 0..=choices.below(8) {
        let row = Row::choose(choices);
        checks.push(match choices.below(6) {
            0 => expect(client.drop_table(TABLE), table.take().is_none().then_some(ErrorKind::NotFound)),
            1 | 2 => {
                let settings = Settings { keep_history: Some(Duration::from_secs(1)), ..Settings::default() };
                let check =
                    expect(client.create(TABLE, &settings), table.as_ref().map(|_| ErrorKind::AlreadyExists));
                table.get_or_insert((settings, Rows::new()));
                check
            }
            3 => {
                let never = [Condition::version(&row.key, u64::MAX)];
                let reply = remote.write_if(Batch::new().put(&row.key, "text"), &never);
                expect(reply, Some(ErrorKind::ConditionFailed))
            }
            _ => {
                table.get_or_insert_default().1.insert(row.key.clone(), row.json());
                expect(remote.put(&row.key, row.json()), None)
            }
        });
    }
    checks.into_iter().for_each(|check| check());
    let history = remote.info().wait().map(|info| info.settings.keep_history).map_err(|error| error.kind());
    assert_eq!(history, table.as_ref().map(|(settings, _)| settings.keep_history).ok_or(ErrorKind::NotFound));
    table.unwrap_or_default().1
}
