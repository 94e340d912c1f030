//! Random writes, reads, stalls and reconnections, checked against a scan at every commit.

use keyfold_log::{LogStore, MemoryStore, Settings};
use keyfold_rows::Filter;
use quickcheck::{Gen, QuickCheck};

use super::{Cache, Rig, contents, prefix};
use crate::{Snapshot, WatchOptions};

fn filter(choice: u8) -> Filter {
    let all = Filter::all;
    match choice % 17 {
        0 => Ok(all()),
        1 => Ok(prefix("a")),
        2 => all().key("b1"),
        3 => all().value(r#"{"n":1}"#),
        4 => all().contains("2"),
        5 => all().field("n > 1"),
        6 => all().field("n = 1"),
        7 => all().field(r#"n = "1""#),
        8 => all().field("n = null"),
        9 => all().field("n <= 2"),
        10 => all().field("n >= 3"),
        11 => all().field(r#"n < "2""#),
        12 => all().field("n != 2"),
        13 => all().field("n > 1").and_then(|filter| filter.field("n < 3")),
        14 => prefix("a").field("n < 2").and_then(|filter| filter.or(all().key("c1")?)),
        15 => prefix("a").field("n = 2").and_then(Filter::not),
        _ => prefix("b").field("n = 2").and_then(|filter| filter.contains(".")),
    }
    .unwrap()
}

fn writes(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = ["1", "1.0", r#""1""#, "2", "2.0", "3", "null"];
    let write = |_| {
        let key = format!("{}{}", random.char('a'..='c'), random.u8(..3));
        values.get(random.usize(..9)).map_or(format!("-{key} "), |value| format!(r#"{key}={{"n":{value}}} "#))
    };
    (0..=seed % 4).map(write).collect()
}

/// Reads up to `events`, comparing the cache with the table's history at each commit.
fn read(cache: &mut Cache, events: usize, history: &[Snapshot]) {
    for _ in 0..events {
        let Some(event) = cache.step() else { return };
        if event == "ready" || event == "commit" {
            let offsets = &cache.token.as_ref().unwrap().position().offsets;
            let snapshot = history.iter().find(|snapshot| snapshot.position().offsets == *offsets).unwrap();
            assert_eq!(cache.rows, contents(snapshot, &cache.options.filter));
        }
    }
}

#[test]
fn every_commit_shows_the_table_as_it_was_at_that_position() {
    fn holds(is_partitioned: bool, steps: Vec<(u8, u8, u64)>) {
        let store = MemoryStore::new();
        store
            .create("t", &Settings { partitions: is_partitioned.then_some(3), ..Settings::default() })
            .unwrap();
        let mut rig = Rig::on(store);
        let (mut history, mut caches, mut away) = (vec![rig.published.clone()], Vec::new(), Vec::new());
        for (action, choice, seed) in steps {
            let chosen = usize::from(choice).checked_rem(caches.len());
            match (action % 20, chosen) {
                (0 | 1, _) => {
                    let limit = [1, 600, 1 << 20][seed as usize % 3];
                    caches.push(rig.watch(WatchOptions::from(filter(choice)).queue_limit(limit)));
                }
                (2..=8, Some(chosen)) => read(&mut caches[chosen], seed as usize % 12, &history),
                (9, Some(chosen)) => away.push(caches.swap_remove(chosen).disconnect()),
                (10, _) => caches.extend(away.pop().map(|saved| rig.reconnect(saved))),
                (11, _) => rig.wait_seconds([1, 1, 12][seed as usize % 3]),
                (12, _) => rig.write_unpublished(&writes(seed)),
                (13, _) => rig.table.log().compact().unwrap(),
                _ => rig.write(&writes(seed)),
            }
            history.push(rig.published.clone());
        }
        for cache in &mut caches {
            read(cache, usize::MAX, &history);
            rig.assert_current(cache);
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(200, 3)).tests(200).quickcheck(holds as fn(_, _));
}
