//! Estimates for columns like those of TPC-H's `lineitem`.

use std::collections::HashSet;
use std::sync::Arc;

use keyfold_log::{Batch, MemoryStore, Settings};
use keyfold_rows::{Filter, field};
use keyfold_table::TableOptions;
use keyfold_view::Source;

use super::table;

#[test]
fn estimates_are_near_the_truth_whether_or_not_a_column_is_clustered() {
    let table = table(&MemoryStore::new(), &Settings::default(), &TableOptions::default());
    let (mut random, mut batch, mut rows) = (fastrand::Rng::with_seed(1), Batch::new(), Vec::new());
    for order in (0..10_000).map(|order| order / 8 * 32 + order % 8) {
        for line in 0..random.u8(1..8) {
            let (part, mode, id) = (random.u32(..8000), random.u8(..7), rows.len());
            rows.push(format!(
                r#"{{"order":{order},"line":{line},"part":{part},"mode":"m{mode}","id":"i{id}"}}"#
            ));
            batch.put(format!("{order}/{line}"), &rows[id]);
        }
    }
    table.write(&batch, &[]).unwrap();
    let by_row = table.snapshot().ok();
    table.compact().unwrap();
    for snapshot in [by_row, table.snapshot().ok()] {
        let source = Source::table("t", snapshot, Arc::default());
        let assert_near = |what: &str, found: f64, truth: usize| {
            assert!((0.6..1.5).contains(&(found / truth as f64)), "{what}: {found} for {truth}");
        };
        for name in ["order", "line", "part", "mode", "id"] {
            let truth = rows.iter().map(|row| field(row.as_bytes(), name)).collect::<HashSet<_>>().len();
            assert_near(name, source.distinct(name).unwrap(), truth);
        }
        for test in ["mode = m3", "order < 10000", "part >= 7600"] {
            let filter = Filter::all().field(test).unwrap();
            let estimate = source.estimate(&filter).unwrap();
            assert_near(
                test,
                estimate.rows,
                rows.iter().filter(|row| filter.matches(b"", row.as_bytes())).count(),
            );
            assert_near("all", estimate.total, rows.len());
        }
    }
}
