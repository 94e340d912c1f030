//! Tables with several layers, indexes, expired rows and pending writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use keyfold_log::{Batch, Clock, MemoryStore, Settings};
use keyfold_rows::{Expr, Filter, Kinds, Op, Value, field, members};
use keyfold_table::{IndexDefinition, LiveTable, TableOptions, whole_value};
use keyfold_view::{
    Join, JoinKey, JoinKind, KeyColumn, Node, OrderTerm, PendingWrites, Plan, ScanColumn, Source,
};
use quickcheck::{Gen, QuickCheck};

use super::{Row, named, plan, rows_scanned, run, scan, sorted, table};

/// Each key's value, with its version and its second if it is committed.
type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<(u64, i64)>)>;

const TTL: i64 = 30;
const TAGS: [&str; 4] = ["x", "x/y", "x%", "é"];

/// With `has_key`, the key is that of the columns `id` and `tag`.
fn any_write(random: &mut Rng, has_key: bool, round: i64) -> (Vec<u8>, Option<Vec<u8>>) {
    let (id, tag) = (random.i32(-5..700), random.choice(TAGS).unwrap());
    let mut key = format!("{id}/{}", tag.replace('%', "%25").replace('/', "%2F")).into_bytes();
    key.extend((!has_key && round == 1 && random.u8(..50) == 0).then_some(0xff));
    let a = match random.u8(..40) {
        0 => "null".into(),
        1 if round != 0 => format!("\"{}\"", random.u8(..4)),
        2 if round == 2 => "true".into(),
        _ => random.u16(..200).to_string(),
    };
    let b = if random.u8(..5) == 0 { String::new() } else { format!(r#","b":{}"#, random.u8(..3)) };
    let rare = if random.u16(..600) == 0 { format!(r#","r{round}":[]"#) } else { String::new() };
    let value = match random.u8(..100) {
        0..10 => return (key, None),
        10 if !has_key => b"no JSON".into(),
        11 if !has_key => vec![0xfe],
        _ => format!(r#"{{"id":{id},"tag":"{tag}","a":{a}{b}{rare},"pad":"{:->130}"}}"#, "").into_bytes(),
    };
    (key, Some(value))
}

fn any_table(random: &mut Rng) -> (LiveTable, Source, Model) {
    let (now, has_key, has_ttl) = (Arc::new(AtomicI64::new(0)), random.bool(), random.u8(..3) == 0);
    let time = Arc::clone(&now);
    let store = MemoryStore::with_clock(Clock::from_fn(move || time.load(SeqCst) * 1000 + 500));
    let indexes =
        vec![IndexDefinition::new("ab", ["a", "b"]).unwrap(), IndexDefinition::new("b", ["b"]).unwrap()];
    let settings =
        Settings { ttl: has_ttl.then_some(Duration::from_secs(TTL as u64)), ..Settings::default() };
    let table = table(&store, &settings, &TableOptions { indexes, ..TableOptions::default() });
    let mut model = Model::new();
    for (round, writes) in (0..).zip([3000, 1000, 150]) {
        now.store(round * 10, SeqCst);
        let mut batch = Batch::new();
        for (key, value) in std::iter::repeat_with(|| any_write(random, has_key, round)).take(writes) {
            match value {
                Some(value) => {
                    _ = (batch.put(&key, &value), model.insert(key, (value, Some((0, round * 10)))))
                }
                None => _ = (batch.delete(&key), model.remove(&key)),
            }
        }
        table.write(&batch, &[]).unwrap();
        (round == 1).then(|| table.compact().unwrap());
    }
    now.store(35, SeqCst);
    table.wait_for_indexes().unwrap();
    let snapshot = table.snapshot().unwrap();
    model.retain(|key, (_, stamp)| {
        let (version, second) = stamp.as_mut().unwrap();
        *version = snapshot.get(key).unwrap().map_or(0, |row| row.version);
        !has_ttl || *second > 35 - TTL
    });
    let count = random.choice([0, 100]).unwrap();
    let writes = std::iter::repeat_with(|| any_write(random, has_key, 3)).take(count);
    let writes: PendingWrites = writes.map(|(key, value)| (key.into(), value.map(Into::into))).collect();
    for (key, value) in &writes {
        model.remove(&key[..]);
        model.extend(value.as_ref().map(|value| (key.to_vec(), (value.to_vec(), None))));
    }
    let key = [("id", true), ("tag", false)].map(|(name, is_integer)| KeyColumn {
        name: name.into(),
        is_integer,
        is_text: !is_integer,
    });
    let source =
        Source::table("t", Some(snapshot), writes.into()).with_key(key.into_iter().filter(|_| has_key));
    (table, source, model)
}

fn compare(subject: Expr, op: Op, value: impl Into<Value<'static>>) -> Expr {
    Expr::Compare(subject.into(), op, Expr::literal(value).into())
}

fn any_filter(random: &mut Rng) -> Filter {
    let test = |random: &mut Rng| match random.u8(..9) {
        0 => compare(Expr::field("id"), Op::Eq, random.i64(-5..700)),
        1 => Expr::In(
            Expr::field("id").into(),
            (0..50).map(|_| random.i64(..700).into()).chain([Value::Null, 7.into()]).collect(),
        ),
        2 => compare(Expr::field("tag"), Op::Eq, random.choice(TAGS).unwrap()),
        3 => compare(Expr::field("a"), Op::Eq, random.i64(0..4)),
        4 => compare(Expr::field("a"), Op::Gt, random.i64(0..200)),
        5 => Expr::IsNull(Expr::field("b").into()),
        6 => Expr::In(Expr::Key.into(), (0..random.i64(1..60)).map(|id| format!("{id}/x").into()).collect()),
        7 => compare(Expr::Key, Op::Ge, "5"),
        _ => Expr::any([1, 17, 170].map(|id| compare(Expr::field("id"), Op::Eq, id))),
    };
    Filter::from_expr(Expr::all((0..random.u8(..3)).map(|_| test(random))))
}

fn rows_of(model: &Model, filter: &Filter, columns: &[ScanColumn]) -> Vec<Row> {
    let matching = model.iter().filter(|(key, (value, _))| filter.matches(key, value));
    let rows = matching.map(|(key, (value, stamp))| {
        let cell = |column: &ScanColumn| match (column, stamp) {
            (ScanColumn::Field(name), _) => field(value, name).into_owned(),
            (ScanColumn::Key, _) => String::from_utf8(key.clone()).map_or(Value::Null, Value::from),
            (ScanColumn::Value, _) => whole_value(value).into_owned(),
            (ScanColumn::Version, Some((version, _))) => Value::from(*version as i64),
            (ScanColumn::Timestamp, Some((_, second))) => {
                format!("1970-01-01T00:00:{second:02}.5+00:00").into()
            }
            _ => Value::Null,
        };
        columns.iter().map(cell).collect()
    });
    rows.collect()
}

fn check_scan(source: &Source, model: &Model, random: &mut Rng) {
    let all = [
        named("a"),
        ScanColumn::Key,
        named("tag"),
        ScanColumn::Value,
        ScanColumn::Version,
        ScanColumn::Timestamp,
    ];
    let columns = Vec::from_iter((0..random.u8(..4)).map(|_| random.choice(&all).unwrap().clone()));
    let filter = any_filter(random);
    let expected = sorted(rows_of(model, &filter, &columns));
    assert!(sorted(run(scan(source, &filter, &columns))) == expected, "{filter:?} {columns:?}");
}

fn semi_join(input: Plan, column: usize, values: &[Value<'static>]) -> Plan {
    let values = plan(Node::Values(values.iter().map(|value| vec![value.clone()]).collect()), [], 1);
    let (keys, width) = (vec![JoinKey { left: column, right: 0, nulls_match: false }], input.columns.len());
    let output = (0..width).collect();
    let join = Join { kind: JoinKind::Semi, keys, residual: Expr::TRUE, holds_left: false, output };
    plan(Node::Join(join), [input, values], width)
}

fn check_join(source: &Source, model: &Model, random: &mut Rng) {
    let (columns, filter) = ([named("id"), named("a"), ScanColumn::Key, named("tag")], any_filter(random));
    let (mut joined, mut expected) = (scan(source, &filter, &columns), rows_of(model, &filter, &columns));
    for _ in 0..random.u8(1..3) {
        let (column, count) = (random.usize(..4), random.choice([1, 5, 400]).unwrap());
        let values =
            Vec::from_iter((0..count).filter_map(|_| Some(random.choice(&expected)?[column].clone())));
        expected.retain(|row| !row[column].is_null() && values.contains(&row[column]));
        joined = semi_join(joined, column, &values);
    }
    assert!(sorted(run(joined)) == sorted(expected), "{filter:?}");
}

fn first_rows(input: Plan, terms: &[OrderTerm], offset: u64, limit: u64) -> Plan {
    let width = input.columns.len();
    plan(Node::Order { terms: terms.into(), offset, limit: Some(limit), width }, [input], width)
}

fn check_order(source: &Source, model: &Model, random: &mut Rng) {
    let orders = [
        &["_key"][..],
        &["a"],
        &["a", "_key"],
        &["a", "b", "_key"],
        &["b", "a"],
        &["b", "_key"],
        &["a", "id"],
    ];
    let column = |name: &&str| if *name == "_key" { ScanColumn::Key } else { named(name) };
    let columns = Vec::from_iter(random.choice(orders).unwrap().iter().map(column));
    let term = |column| OrderTerm { column, descending: random.bool(), nulls_first: random.bool() };
    let terms = Vec::from_iter((0..columns.len()).map(term));
    let filter = if random.bool() { Filter::all() } else { any_filter(random) };
    let (read, least_id) =
        ([&columns[..], &[named("id")]].concat(), random.choice([None, Some(350), Some(690)]).unwrap());
    let condition = least_id.map_or(Expr::TRUE, |id| compare(Expr::Column(columns.len()), Op::Gt, id));
    let select = Node::Select { condition, values: (0..columns.len()).map(Expr::Column).collect() };
    let (offset, limit) = (random.u64(..3), random.choice([1, 10, 100]).unwrap());
    let found =
        run(first_rows(plan(select, [scan(source, &filter, &read)], columns.len()), &terms, offset, limit));

    let mut rows = rows_of(model, &filter, &read);
    rows.retain_mut(|row| row.pop().is_some_and(|id| least_id.is_none_or(|least| id > least.into())));
    let by_term =
        |term: &OrderTerm, left: &Value<'_>, right: &Value<'_>| match (left.is_null(), right.is_null()) {
            (false, false) => {
                if term.descending {
                    right.cmp(left)
                } else {
                    left.cmp(right)
                }
            }
            (left, right) => {
                if term.nulls_first {
                    right.cmp(&left)
                } else {
                    left.cmp(&right)
                }
            }
        };
    rows.sort_by(|left, right| {
        let mut orders = terms.iter().map(|term| by_term(term, &left[term.column], &right[term.column]));
        orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
    });
    let expected = Vec::from_iter(rows.into_iter().skip(offset as usize).take(limit as usize));
    assert_eq!(found, expected, "{filter:?} {columns:?} {terms:?}");
}

fn check_fields(source: &Source, model: &Model) {
    let names =
        |row: &[u8]| Vec::from_iter(members(row).into_iter().flatten().map(|(name, _)| name.into_owned()));
    let first = names(&model.values().next().unwrap().0);
    let all = BTreeSet::from_iter(model.values().flat_map(|(row, _)| names(row)));
    for name in ["a", "A", "r0", "r1", "r2", "r3"] {
        assert_eq!(source.has_field(name).unwrap(), all.contains(name), "{name}");
        let kinds = model.values().fold(Kinds::NONE, |all, (row, _)| all | Kinds::of(&field(row, name)));
        let found = source.kinds(name, Kinds::TEXT).unwrap();
        assert!(found == kinds || found.intersects(Kinds::TEXT) && found | kinds == kinds, "{name}");
        assert_eq!(source.kinds(name, Kinds::NONE).unwrap(), kinds, "{name}");
    }
    let others = all.iter().filter(|name| !first.contains(name));
    assert_eq!(source.fields().unwrap(), Vec::from_iter(first.iter().chain(others).cloned()));
    assert!(!source.is_empty().unwrap());
}

#[test]
fn every_scan_and_answer_agrees_with_a_map() {
    fn agrees(seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let (_table, source, model) = any_table(random);
        check_fields(&source, &model);
        for _ in 0..8 {
            check_scan(&source, &model, random);
            check_join(&source, &model, random);
            (0..2).for_each(|_| check_order(&source, &model, random));
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(6).quickcheck(agrees as fn(u64));
}

#[test]
fn pending_writes_alone_are_a_table() {
    let writes =
        (0..3000).map(|id| (format!("{id:04}").into(), (id > 0).then(|| format!(r#"{{"a":{id}}}"#).into())));
    let source = Source::table("t", None, Arc::new(writes.collect()));
    let expected = Vec::from_iter((1..3000).map(|id| vec![Value::from(id), Value::Null]));
    assert_eq!(sorted(run(scan(&source, &Filter::all(), &[named("a"), ScanColumn::Version]))), expected);
    assert_eq!(source.fields().unwrap(), ["a"]);
    assert!(Source::table("t", None, Arc::default()).is_empty().unwrap());
}

#[test]
fn a_limit_a_join_and_a_key_spare_most_of_the_table() {
    let options = TableOptions {
        indexes: vec![IndexDefinition::new("by_a", ["a"]).unwrap()],
        ..TableOptions::default()
    };
    let (table, mut batch) = (table(&MemoryStore::new(), &Settings::default(), &options), Batch::new());
    (0..12_000).for_each(|id| {
        _ = batch.put(id.to_string(), format!(r#"{{"id":{id},"a":{},"b":{}}}"#, id % 3000, id % 100))
    });
    table.write(&batch, &[]).unwrap();
    table.compact().unwrap();
    table.wait_for_indexes().unwrap();
    let key = KeyColumn { name: "id".into(), is_integer: true, is_text: false };
    let source = Source::table("t", table.snapshot().ok(), Arc::default()).with_key([key]);
    let all = || scan(&source, &Filter::all(), &[named("a"), ScanColumn::Key, named("b")]);

    let term = |column, descending| OrderTerm { column, descending, nulls_first: descending };
    for (terms, path) in
        [(&[term(1, true)][..], "by key"), (&[term(0, true), term(1, false)], "by index by_a (a)")]
    {
        let first = first_rows(all(), terms, 0, 10);
        assert!(first.explain().unwrap()[0].ends_with(&format!("reading in order {path}")));
        assert!(rows_scanned(first) <= 20);
    }
    assert_eq!(rows_scanned(semi_join(all(), 0, &[7.into()])), 4);
    assert_eq!(rows_scanned(semi_join(all(), 2, &[7.into()])), 120);
    for (name, path) in [("id", "by key"), ("a", "by index by_a (a)")] {
        let filter = Filter::from_expr(compare(Expr::field(name), Op::Eq, 7));
        assert_eq!(
            scan(&source, &filter, &[]).explain().unwrap(),
            [format!("Scan t [] where {name} = 7, {path}")]
        );
    }
}
