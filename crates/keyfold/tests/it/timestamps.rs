//! Declared timestamp columns compare as times, however they are spelt.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use keyfold::{
    Alteration, Batch, ErrorKind, Event, Filter, Query, Rows, Scan, Schema, Settings, Store, Subscription,
    Table,
};

const MINUTE: i64 = 60_000;
/// In milliseconds, shortly before the end of a year and a leap day.
const START: i64 = 1_703_900_000_000 / (60 * MINUTE) * (60 * MINUTE);
const PATIENCE: Duration = Duration::from_secs(120);

fn schema(kind: &str) -> Schema {
    Schema::parse([&format!("at {kind}"), "note text"], [""; 0]).unwrap()
}

fn keys(rows: Rows) -> Vec<String> {
    rows.map(|row| String::from_utf8(row.unwrap().0.into()).unwrap()).collect()
}

fn values(rows: Rows) -> Vec<String> {
    rows.map(|row| String::from_utf8(row.unwrap().1.into()).unwrap()).collect()
}

/// The date and time of day at `millis`, without needless zeros.
fn civil(millis: i64) -> String {
    let text =
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis as u64)).to_string();
    text[..19].to_owned() + text[19..23].trim_end_matches(['0', '.'])
}

/// A table's rows, each as its time in milliseconds and its value.
struct Model {
    has_zone: bool,
    rows: BTreeMap<String, (Option<i64>, String)>,
    random: Rng,
}

impl Model {
    /// A time near the row `number`'s, so that blocks of columns have narrow bounds. Many are equal.
    fn time_near(&mut self, number: i64) -> i64 {
        let fraction = self.random.choice([0, 0, 0, 50, 500, 550, 1000]).unwrap();
        START + (number / 4 + self.random.i64(0..40)) * 45 * MINUTE + fraction
    }

    fn spell(&mut self, time: i64) -> String {
        let offset = self.random.choice([0, 0, 120, -330, 959, -959]).unwrap();
        let mut text = civil(time + if self.has_zone { offset * MINUTE } else { 0 });
        if self.random.bool() {
            text = text.replace('T', " ");
        }
        match self.random.u8(..3) {
            0 => text += if text.len() == 19 { ".000" } else { "00" },
            1 if offset == 0 && text[10..].ends_with("00:00:00") => return text[..10].into(),
            1 if text.ends_with(":00") => text.truncate(16),
            _ => {}
        }
        let (sign, hours, minutes) =
            (if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
        match self.random.u8(..3) {
            0 if offset == 0 => text,
            1 if offset == 0 => text + "Z",
            0 if minutes == 0 => format!("{text}{sign}{hours:02}"),
            1 => format!("{text}{sign}{hours:02}{minutes:02}"),
            _ => format!("{text}{sign}{hours:02}:{minutes:02}"),
        }
    }

    fn put(&mut self, number: i64) -> (String, String) {
        let time = (self.random.u8(..20) > 0).then(|| self.time_near(number));
        let value = match time {
            Some(time) => format!(r#"{{"at":"{}","note":"row {number}"}}"#, self.spell(time)),
            None => self.random.choice([r#"{"at":null}"#, "{}"]).unwrap().into(),
        };
        self.rows.insert(format!("{number:05}"), (time, value.clone()));
        (format!("{number:05}"), value)
    }

    fn write(&mut self, table: &Table, numbers: impl Iterator<Item = i64>) {
        let mut batch = Batch::new();
        numbers.map(|number| self.put(number)).for_each(|(key, value)| _ = batch.put(key, value));
        table.write(&batch).unwrap();
    }

    /// A filter on `at` near the row `number`, and the same as a test of times.
    fn filter(&mut self, number: i64) -> (Filter, impl Fn(Option<i64>) -> bool + use<>) {
        let (low, op) = (self.time_near(number), self.random.choice(["=", "!=", ">", ">="]).unwrap());
        let (high, high_op) = (self.time_near(number + 100), self.random.choice(["<", "<="]).unwrap());
        let floor = low - 600 * MINUTE;
        let tests = [(op, low), (high_op, high), (">", floor)];
        let filter = tests.iter().fold(Filter::all(), |filter, &(op, time)| {
            filter.field(&format!("at {op} {}", self.spell(time))).unwrap()
        });
        let holds = move |time: i64| {
            tests.iter().all(|&(op, bound)| match op {
                "!=" => time != bound,
                _ => op.contains(["<", "=", ">"][(time.cmp(&bound) as i8 + 1) as usize]),
            })
        };
        (filter, move |time| time.is_some_and(holds))
    }

    /// The times and keys that pass, in that order.
    fn ordered(&self, passes: impl Fn(Option<i64>) -> bool) -> Vec<(Option<i64>, String)> {
        let mut found = Vec::from_iter(self.rows.iter().map(|(key, row)| (row.0, key.clone())));
        found.retain(|row| passes(row.0));
        found.sort();
        found
    }

    fn printed(&self, time: Option<i64>) -> String {
        let zone = if self.has_zone { "+00:00" } else { "" };
        time.map_or("null".into(), |time| format!(r#""{}{zone}""#, civil(time)))
    }

    fn groups(&self, rows: &[(Option<i64>, String)]) -> Vec<String> {
        let group =
            |rows: &[(_, _)]| format!(r#"{{"at":{},"count":{}}}"#, self.printed(rows[0].0), rows.len());
        rows.chunk_by(|left, right| left.0 == right.0).map(group).collect()
    }

    fn extremes(&self, rows: &[(Option<i64>, String)]) -> Vec<String> {
        let [min, max] = [rows.first(), rows.last()].map(|row| self.printed(row.and_then(|row| row.0)));
        vec![format!(r#"{{"min_at":{min},"max_at":{max}}}"#)]
    }

    fn check_reads(&mut self, table: &Table, number: i64) {
        let (filter, passes) = self.filter(number);
        let rows = self.ordered(passes);
        let mut expected = Vec::from_iter(rows.iter().map(|row| row.1.clone()));
        assert_eq!(table.count(filter.clone()).unwrap(), rows.len() as u64, "{filter:?}");
        for (query, groups) in queries(&filter).iter().zip([self.groups(&rows), self.extremes(&rows)]) {
            assert_eq!(values(table.group(query).unwrap().rows), groups, "{filter:?}");
        }

        let order = if self.random.bool() { "at" } else { "at:desc" };
        let first = Scan::from(filter.clone()).order_by(order).unwrap().at_most(40);
        let mut paged = keys(table.scan(first.clone()).unwrap());
        while let Some(last) = paged.last().filter(|_| paged.len() <= rows.len()) {
            let page =
                keys(table.scan(first.clone().after(first.cursor_at(last, &self.rows[last].1))).unwrap());
            if page.is_empty() {
                break;
            }
            paged.extend(page);
        }
        if first.reverse {
            paged.reverse();
        }
        assert_eq!(paged, expected, "{first:?}");

        expected.sort();
        let stored = Vec::from_iter(expected.iter().map(|key| self.rows[key].1.clone()));
        assert_eq!(values(table.scan(filter).unwrap()), stored);
    }

    /// Writes rows near `number` in a transaction, under a watch and live groups.
    fn check_writes(&mut self, store: &Store, table: &Table, number: i64) {
        let (filter, passes) = self.filter(number);
        let watch = table.watch(filter.clone()).unwrap();
        let live = queries(&filter).map(|query| table.watch_groups(&query).unwrap());

        let mut transaction = store.begin(&["t"]).unwrap();
        for (key, value) in (number..number + 100).step_by(3).map(|number| self.put(number)) {
            transaction.put("t", key, value).unwrap();
        }
        let rows = self.ordered(passes);
        let seen = keys(transaction.scan("t", Scan::from(filter).order_by("at").unwrap()).unwrap());
        assert!(seen.iter().eq(rows.iter().map(|row| &row.1)), "{seen:?}");
        transaction.commit().unwrap();

        comes_to_hold(watch, rows.iter().map(|row| self.rows[&row.1].1.clone()).collect());
        live.into_iter().zip([self.groups(&rows), self.extremes(&rows)]).for_each(|(live, groups)| {
            comes_to_hold(live, groups);
        });
    }
}

fn queries(filter: &Filter) -> [Query; 2] {
    [("at", "count"), ("", "min:at,max:at")]
        .map(|(by, of)| Query::new(by, of).unwrap().filter(filter.clone()))
}

fn comes_to_hold(mut subscription: Subscription, mut expected: Vec<String>) {
    let mut held = BTreeMap::new();
    expected.sort();
    loop {
        match subscription.recv_timeout(PATIENCE).unwrap().expect("it comes to hold the rows") {
            Event::Insert { key, value } | Event::Update { key, value, .. } => _ = held.insert(key, value),
            Event::Remove { key, .. } => _ = held.remove(&key),
            Event::Reset => held.clear(),
            Event::Ready(_) | Event::Commit(_) => {
                let mut values = Vec::from_iter(held.values());
                values.sort();
                if values.into_iter().eq(&expected) {
                    return;
                }
            }
        }
    }
}

fn agrees_with_the_model(store: &Store, kind: &str) {
    let table = store.create_declared("t", &Settings::default(), &schema(kind)).unwrap();
    let mut model =
        Model { has_zone: kind == "timestamptz", rows: BTreeMap::new(), random: Rng::with_seed(7) };
    // The first rows stay in memory. With the others they make three blocks of columns.
    for (written, places) in [(0..500, [0, 150, 300]), (500..9000, [200, 4000, 8100])] {
        model.write(&table, written.clone());
        if written.start > 0 {
            table.compact().unwrap();
        }
        for has_index in [false, true] {
            if has_index {
                table.create_index("by_time", ["at"]).unwrap();
            }
            let by_time = Scan::all().order_by("at").unwrap().at_most(600);
            let plan = table.explain(by_time.clone()).unwrap().concat();
            assert_eq!(plan.contains(&format!("Index by_time (at::{kind})")), has_index, "{plan}");
            let all = model.ordered(|_| true).into_iter().map(|row| row.1).take(600);
            assert_eq!(keys(table.scan(by_time).unwrap()), Vec::from_iter(all));
            places.into_iter().for_each(|number| model.check_reads(&table, number));
            model.check_writes(store, &table, places[1]);
        }
        table.drop_index("by_time").unwrap();
    }
}

#[test]
fn civil_times_agree_with_a_model() {
    let folder = crate::scratch();
    agrees_with_the_model(&keyfold::open(folder.path()).unwrap(), "timestamp");
}

#[test]
fn instants_agree_with_a_model_through_a_server() {
    let folder = crate::scratch();
    let store = keyfold::open(folder.path()).unwrap();
    #[cfg(feature = "net")]
    let (_server, store) = crate::served(store);
    agrees_with_the_model(&store, "timestamptz");
}

/// As text `a` is the later, and as instants `b` is.
fn two_rows(store: &Store) -> Table {
    let table = store.table("t").unwrap();
    table.put("a", r#"{"at":"2024-03-01T10:00:00+02:00"}"#).unwrap();
    table.put("b", r#"{"at":"2024-03-01 09:00:00Z"}"#).unwrap();
    table
}

#[test]
fn what_began_under_another_declaration_follows_the_new_one_or_ends() {
    let store = Store::in_memory();
    let table = two_rows(&store);
    let (by_time, late) =
        (Scan::all().order_by("at").unwrap(), "at > 2024-03-01T08:30:00Z".parse::<Filter>().unwrap());
    table.create_index("by_time", ["at"]).unwrap();
    let as_text = store.snapshot(&["t"]).unwrap().table("t").unwrap();
    let mut unaffected = table.watch("note = null".parse::<Filter>().unwrap()).unwrap();
    let changes = [
        (Alteration::Declare(schema("timestamptz")), ["a", "b"], "b"),
        (Alteration::Declare(schema("timestamp")), ["b", "a"], "ab"),
        (Alteration::Undeclare, ["b", "a"], "a"),
    ];
    for (change, order, late_keys) in changes {
        let mut watch = table.watch(late.clone()).unwrap();
        let token =
            watch.find_map(|event| if let Ok(Event::Ready(token)) = event { Some(token) } else { None });
        let live = table.watch_groups(&Query::new("", "max:at").unwrap()).unwrap();
        let readers = [watch, live].map(|mut stale| std::thread::spawn(move || stale.find_map(Result::err)));
        table.alter(change).unwrap();

        for reader in readers {
            assert!(reader.join().unwrap().unwrap().to_string().contains(r#"type of "at" has changed"#));
        }
        let resumed = keyfold::WatchOptions::from(late.clone()).resume(token.unwrap());
        assert_eq!(table.watch(resumed).unwrap().recv().unwrap(), Event::Reset);
        assert!(table.explain(by_time.clone().at_most(1)).unwrap().concat().contains("Index by_time"));
        assert_eq!(table.indexes().unwrap()[0].definition.fields(), ["at"]);
        assert_eq!(keys(table.scan(by_time.clone()).unwrap()), order);
        assert_eq!(keys(table.scan(late.clone()).unwrap()).concat(), late_keys);
        assert_eq!(keys(as_text.scan(by_time.clone()).unwrap()), ["b", "a"]);
    }
    table.put("c", "{}").unwrap();
    assert!(unaffected.any(|event| matches!(event.unwrap(), Event::Insert { key, .. } if key == "c")));
}

#[test]
fn a_transaction_conflicts_with_a_row_that_enters_its_scan_as_an_instant() {
    let store = Store::in_memory();
    let table = two_rows(&store);
    table.alter(Alteration::Declare(schema("timestamptz"))).unwrap();
    let mut transaction = store.begin(&["t"]).unwrap();
    assert_eq!(
        keys(transaction.scan("t", "at = 2024-03-01T08:00Z".parse::<Filter>().unwrap()).unwrap()),
        ["a"]
    );
    transaction.put("t", "c", "{}").unwrap();
    table.put("d", r#"{"at":"2024-03-01 03:00-05"}"#).unwrap();
    assert_eq!(transaction.commit().unwrap_err().kind(), ErrorKind::ConditionFailed);
}

#[test]
fn a_value_that_is_no_time_is_refused_and_the_stored_text_can_still_be_searched() {
    let table = two_rows(&Store::in_memory());
    table.alter(Alteration::Declare(schema("timestamptz"))).unwrap();
    for comparison in ["at > 2024", "at > 2024-03", r#""at" = "soon""#, "at < 2024-02-30", "at != true"] {
        let filter: Filter = comparison.parse().unwrap();
        let [query, _] = queries(&filter);
        let errors = [
            table.scan(filter.clone()).err(),
            table.count(filter.clone()).err(),
            table.watch(filter).err(),
            table.group(&query).err(),
            table.watch_groups(&query).err(),
        ];
        for error in errors.map(Option::unwrap) {
            assert!(
                error.to_string().contains("declared timestamptz, and the value is not a time"),
                "{error}"
            );
        }
    }
    assert_eq!(table.count("at != null".parse::<Filter>().unwrap()).unwrap(), 2);
    assert_eq!(keys(table.scan(Filter::all().contains("+02:00").unwrap()).unwrap()), ["a"]);
    let query = Query::new("at", "max:at").unwrap().order_by("max:at:desc,at").unwrap().limit(1);
    let latest = r#"{"at":"2024-03-01T09:00:00+00:00","max_at":"2024-03-01T09:00:00+00:00"}"#;
    assert_eq!(values(table.group(&query).unwrap().rows), [latest]);
}

#[test]
fn a_date_is_compared_only_with_a_date() {
    let table = Store::in_memory().create_declared("t", &Settings::default(), &schema("date")).unwrap();
    table.put("a", r#"{"at":"2024-03-01"}"#).unwrap();
    let count = |comparison: &str| table.count(comparison.parse::<Filter>().unwrap());
    for comparison in ["at < 2024-03-01T00:00", "at = 2024-3-1", "at > 2024"] {
        assert!(count(comparison).unwrap_err().to_string().contains("is not a date"), "{comparison}");
    }
    assert_eq!(["at < 2024-03-01", "at <= 2024-03-01", "at != null"].map(|it| count(it).unwrap()), [0, 1, 1]);
}
