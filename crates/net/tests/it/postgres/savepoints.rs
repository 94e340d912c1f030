//! Savepoints, against a model that copies all the rows at each.

use std::collections::BTreeMap;

use quickcheck::{Gen, QuickCheck};

use super::fixture::Fixture;

/// By table and id.
type Rows = BTreeMap<(char, u8), u32>;

#[derive(Default)]
struct Model {
    rows: Rows,
    marks: Vec<(u8, Rows)>,
    has_failed: bool,
}

impl Model {
    /// Gives a statement, and takes it as the server should.
    fn step(&mut self, verb: u8, pick: u8) -> String {
        let (table, id, name) = (['x', 'y'][usize::from(pick % 2)], pick / 2 % 3, pick % 2);
        let (mark, mut rows) = (self.marks.iter().rposition(|mark| mark.0 == name), self.rows.clone());
        let (sql, succeeds) = match verb % 12 {
            0 | 1 => (format!("INSERT INTO {table} VALUES ({id}, 0)"), rows.insert((table, id), 0).is_none()),
            2 | 3 => {
                rows.range_mut((table, id)..(table, u8::MAX)).for_each(|(_, n)| *n += 1);
                (format!("UPDATE {table} SET n = n + 1 WHERE id >= {id}"), true)
            }
            4 => {
                rows.remove(&(table, id));
                (format!("DELETE FROM {table} WHERE id = {id}"), true)
            }
            5 => {
                rows.retain(|key, _| key.0 != table);
                (format!("TRUNCATE {table}"), true)
            }
            6 | 7 => {
                self.marks.extend((!self.has_failed).then(|| (name, rows.clone())));
                (format!("SAVEPOINT s{name}"), true)
            }
            8 => {
                mark.filter(|_| !self.has_failed).inspect(|&place| self.marks.truncate(place));
                (format!("RELEASE s{name}"), mark.is_some())
            }
            _ => {
                if let Some(place) = mark {
                    self.marks.truncate(place + 1);
                    (rows, self.has_failed) = (self.marks[place].1.clone(), false);
                }
                (format!("ROLLBACK TO s{name}"), mark.is_some())
            }
        };
        self.has_failed |= !succeeds;
        self.rows = rows;
        sql
    }
}

fn spelled(rows: &Rows) -> String {
    Vec::from_iter(rows.iter().map(|((table, id), n)| format!("{table}|{id}|{n}"))).join("; ")
}

#[test]
fn a_transaction_with_savepoints_matches_the_model() {
    fn holds(steps: Vec<(u8, u8)>) {
        const ALL: &str = "SELECT 'x', id, n FROM x UNION ALL SELECT 'y', id, n FROM y ORDER BY 1, 2";
        let fixture = Fixture::new();
        let (mut pg, stored) = (fixture.connect(), Rows::from([(('x', 0), 5), (('y', 1), 5)]));
        pg.must(
            "CREATE TABLE x (id integer PRIMARY KEY, n integer); CREATE TABLE y (id integer PRIMARY KEY, n integer);
             INSERT INTO x VALUES (0, 5); INSERT INTO y VALUES (1, 5); COMMIT; BEGIN",
        );
        let mut model = Model { rows: stored.clone(), ..Model::default() };
        // With no savepoint, the first error would leave nothing to compare.
        for (verb, pick) in [(6, 0)].into_iter().chain(steps) {
            let sql = model.step(verb, pick);
            let answers = pg.run(&sql);
            assert!(answers.ends_with(if model.has_failed { "failed" } else { "open" }), "{sql}: {answers}");
            if !model.has_failed {
                assert_eq!(pg.rows(ALL), spelled(&model.rows), "after {sql}");
            }
        }
        pg.must("COMMIT");
        assert_eq!(
            fixture.connect().rows(ALL),
            spelled(if model.has_failed { &stored } else { &model.rows })
        );
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 1)).tests(30).quickcheck(holds as fn(_));
}

#[test]
fn a_write_that_was_rolled_back_conflicts_with_nothing() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must("BEGIN; INSERT INTO t VALUES (3); SAVEPOINT a; DELETE FROM t; ROLLBACK TO a");
    fixture.connect().must("UPDATE t SET name = 'other'");
    assert_eq!(pg.run("COMMIT"), "COMMIT; idle");
    assert_eq!(pg.rows("SELECT * FROM t ORDER BY id"), "1|other; 2|other; 3|-");
}
