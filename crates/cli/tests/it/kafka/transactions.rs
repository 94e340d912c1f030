//! Transactions over several topics.

use keyfold::{Candidate, Commit, ErrorKind, Store};
use keyfold_broker::{shared_address, unique_name};

use super::{Topic, open, rows};

fn transfer(store: &Store, from: &str, to: &str) -> keyfold::Result<()> {
    store.transaction(|tx| {
        for (table, amount) in [(from, -1), (to, 1)] {
            let balance: i64 = tx.get_typed(table, "k")?.unwrap_or(0);
            tx.put_typed(table, "k", &(balance + amount))?;
        }
        Ok(())
    })
}

#[test]
fn a_leaders_transaction_is_one_kafka_transaction() {
    let (from, to, store) =
        (Topic::new(3, &[("max.message.bytes", "5000")]), Topic::unmade(), open(&shared_address()));
    let leader = store.elector(&Candidate::new(unique_name("role"), "a")).unwrap().acquire().unwrap();
    let fenced = leader.store();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..4 {
                    transfer(fenced, &from.name, &to.name).unwrap();
                    let snapshot = fenced.snapshot(&[&from.name, &to.name]).unwrap();
                    let balance =
                        |topic: &Topic| snapshot.table(&topic.name).unwrap().typed::<i64>().get("k").unwrap();
                    assert_eq!(balance(&from).unwrap(), -balance(&to).unwrap());
                }
            });
        }
    });

    // This topic is written first, so its record reaches the broker before the other's is refused.
    let (first, second) = (&unique_name("a"), &from.name);
    assert!(first < second);
    fenced.open_or_create(first).unwrap();
    let refusal =
        fenced.commit(Commit::new().put(first, "k", "aborted").put(second, "k", [0; 6000])).unwrap_err();
    assert!(refusal.to_string().contains("max.message.bytes"), "{refusal}");
    fenced.commit(Commit::new().put(first, "later", "1").put(second, "later", "1")).unwrap();
    assert_eq!(rows(&store.table(first).unwrap()), "later=1");

    leader.resign().unwrap();
    assert_eq!(transfer(fenced, &from.name, &to.name).unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!([rows(&from.fold()), rows(&to.fold())], ["k=-12 later=1", "k=12"]);
}

#[test]
fn a_transaction_without_a_role_is_refused_and_makes_no_topic() {
    let (topic, store) = (Topic::unmade(), open(&shared_address()));
    let refusals = [
        store.transaction(|tx| tx.put(&topic.name, "k", "1")).unwrap_err(),
        store.snapshot(&[&topic.name]).unwrap_err(),
    ];
    for refusal in refusals {
        assert!(
            refusal.kind() == ErrorKind::Unsupported && refusal.to_string().contains("needs a role"),
            "{refusal}"
        );
    }
    assert!(topic.cli.fails(2, &["scan", &topic.name]).contains("there is no table"));
}
