//! Plans that run once.

use std::sync::Arc;

use keyfold_group::{Aggregator, Function};
use keyfold_rows::{Expr, Filter, Value};
use keyfold_runtime::{Budget, CancelToken, Share};
use keyfold_table::Rows;
use keyfold_view::{Node, OrderTerm, Origin, Plan, Progress, RankFunction, ScanColumn, Source};

fn plan(node: Node, inputs: impl IntoIterator<Item = Plan>, columns: &[&str]) -> Plan {
    let (inputs, columns) = (inputs.into_iter().collect(), columns.iter().map(|&name| name.into()).collect());
    Plan { node, inputs, columns, estimate: None, origins: Vec::new() }
}

fn column(values: impl IntoIterator<Item: Into<Value<'static>>>) -> Plan {
    plan(Node::Values(values.into_iter().map(|value| vec![value.into()]).collect()), [], &["a"])
}

fn aggregate(input: Plan, key_columns: usize, aggregators: &[Aggregator], columns: &[&str]) -> Plan {
    plan(Node::Aggregate { key_columns, aggregators: aggregators.to_vec() }, [input], columns)
}

const HIGHEST: OrderTerm = OrderTerm { column: 0, descending: true, nulls_first: false };

fn order(input: Plan, limit: Option<u64>) -> Plan {
    plan(Node::Order { terms: vec![HIGHEST], offset: 0, limit, width: 1 }, [input], &["a"])
}

fn select(input: Plan) -> Plan {
    plan(Node::Select { condition: Expr::And(Vec::new()), values: vec![Expr::Column(0)] }, [input], &["a"])
}

fn lines(rows: Rows) -> Vec<String> {
    rows.map(|row| String::from_utf8(row.unwrap().1.into()).unwrap()).collect()
}

#[test]
fn a_deep_plan_runs_on_a_small_stack() {
    let run = || {
        let wrap = |input, level| match level % 300 {
            0 => order(input, None),
            1 => aggregate(input, 1, &[], &["a"]),
            _ => select(input),
        };
        let deep = order((0..900).fold(column([1, 2, 1]), wrap), None);
        assert_eq!(deep.explain().unwrap().len(), 902);
        assert_eq!(deep.clone().analyze(&Budget::default(), Arc::default()).unwrap().len(), 902);
        lines(deep.run(&Budget::default(), Arc::default()).unwrap())
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap();
    assert_eq!(thread.join().unwrap(), [r#"{"a":2}"#, r#"{"a":1}"#]);
}

#[test]
fn an_error_names_its_row_and_stays() {
    let sum = |input| Plan {
        origins: vec![Origin { label: "the key".into(), column: 0 }],
        ..aggregate(input, 0, &[Aggregator::Of(Function::Sum, 0)], &["a"])
    };
    let progress = Arc::new(Progress::default());
    let early = sum(column(["x"])).run(&Budget::default(), Arc::clone(&progress)).unwrap_err();
    assert_eq!(early.to_string(), r#"cannot aggregate "x": a value is not a number, at the key "x""#);
    assert!(progress.has_failed_row());

    let late = plan(Node::Union, [column([1]), sum(column(["x"])), column([2])], &["a"]);
    let mut rows = late.run(&Budget::default(), Arc::default()).unwrap();
    assert_eq!(rows.next_row().unwrap(), Some((&b""[..], &br#"{"a":1}"#[..])));
    assert!(rows.next_row().is_err() && rows.next_row().is_err() && rows.next_row_or_pause().is_err());
}

#[test]
fn rows_that_are_dropped_or_cancelled_give_their_memory_back() {
    let budget = Budget::new(64 << 20);
    let start = || order(column(0..20_000), None).run(&budget, Arc::default()).unwrap();
    let mut rows = start();
    rows.next_row().unwrap();
    assert!(budget.used(Share::Queries) > 400_000);
    drop(rows);
    assert_eq!(budget.used(Share::Queries), 0);

    let (mut rows, token) = (start(), CancelToken::new());
    token.cancel();
    assert!(token.run(|| rows.next_row().is_err()) && rows.next_row().is_err());
    assert_eq!(budget.used(Share::Queries), 0);
}

#[test]
fn rows_larger_than_the_budget_are_sorted() {
    let text = |n: usize| format!("{n:02}{}", "x".repeat(300_000));
    for limit in [None, Some(12)] {
        let sort = order(column((0..12).map(|n| text(n * 5 % 12))), limit);
        let sorted = lines(sort.run(&Budget::new(256 << 10), Arc::default()).unwrap());
        assert!(sorted.into_iter().eq((0..12).rev().map(|n| format!(r#"{{"a":"{}"}}"#, text(n)))));
    }
}

#[test]
fn queries_that_share_a_budget_all_finish_while_a_reader_has_stopped() {
    const ROWS: usize = 20_000;
    let budget = Budget::new(4 << 20);
    let source =
        Source::table("t", Some(crate::budget::table(&budget, ROWS).snapshot().unwrap()), Arc::default());
    let columns = vec![ScanColumn::Field("id".into())];
    let scan = plan(Node::Scan { source, filter: Filter::all(), columns }, [], &["a"]);
    let distinct = aggregate(aggregate(scan, 1, &[Aggregator::Rows], &["a", "n"]), 1, &[], &["a"]);
    let start = || select(order(distinct.clone(), None)).run(&budget, Arc::default()).unwrap();
    let expected = Vec::from_iter((0..ROWS).rev().map(|id| format!(r#"{{"a":"customer-{id:07}"}}"#)));
    let mut stopped = start();
    while stopped.next_row_or_pause().unwrap().is_pending() {}
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert!(lines(start()) == expected))));
    assert!(lines(stopped) == expected[1..]);
    assert_eq!(budget.used(Share::Queries), 0);
}

#[test]
fn a_plan_is_explained_and_measured() {
    let groups =
        Plan { estimate: Some(9000.4), ..aggregate(column(0..9000), 1, &[Aggregator::Rows], &["a", "n"]) };
    let (function, terms) = (RankFunction::Rank, vec![HIGHEST]);
    let rank = Node::Rank { function, partition: vec![1], terms, ties: Vec::new(), most: Some(5) };
    let top = order(plan(rank, [groups], &["a", "n", "place"]), Some(3));
    let expected = [
        ("Order by [a desc nulls last] limit 3", 3),
        ("  Rank rank by [a desc nulls last] within [n] up to 5", 5),
        ("    Aggregate [count] by [a]  (about 9000 rows)", 9000),
        ("      Values [a]: 9000 rows", 9000),
    ];
    assert_eq!(top.explain().unwrap(), expected.map(|(line, _)| line));
    let measured = top.analyze(&Budget::new(256 << 10), Arc::default()).unwrap();
    for (line, (start, rows)) in measured.iter().zip(expected) {
        assert!(line.starts_with(&format!("{start}  (gave {rows} rows in ")), "{line}");
        assert_eq!(line.contains("spilled"), start.contains("Aggregate"), "{line}");
    }
}
