//! Tables that are kept equal to a query.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{Batch, MemoryStore};
use keyfold_runtime::Budget;
use keyfold_store::{Alteration, Candidate, Derivation, DeriveOptions, DeriveReport, LocalStore, Store};
use keyfold_table::{Error, ErrorKind, Event, ReplaceSummary, Scan, TableOptions};
use serde_json::{Value, json};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn store_with(script: &str) -> Store {
    let store = Store::in_memory();
    run(&store, script);
    store
}

fn run(store: &Store, script: &str) {
    for statement in keyfold_store::split_script(script) {
        store.execute(statement.text, ()).unwrap();
    }
}

fn derive(store: &Store, query: &str, key: &[&str]) -> Derivation {
    store.derive("out", query, (), &DeriveOptions::keyed_by(key.iter().copied())).unwrap()
}

fn refusal(store: &Store, query: &str, key: &[&str]) -> String {
    store.derive("out", query, (), &DeriveOptions::keyed_by(key.iter().copied())).unwrap_err().to_string()
}

fn rows(store: &Store) -> BTreeMap<String, Value> {
    let rows = store.table("out").unwrap().scan(Scan::all()).unwrap().map(Result::unwrap);
    rows.map(|(key, value)| (String::from_utf8(key.into()).unwrap(), serde_json::from_slice(&value).unwrap()))
        .collect()
}

fn keys(store: &Store) -> Vec<String> {
    rows(store).into_keys().collect()
}

/// How many records the derived table's log has had.
fn writes(store: &Store) -> u64 {
    store.table("out").unwrap().info().unwrap().position.position().offsets.iter().sum()
}

/// Passes over the commits that only keep a subscription fresh.
#[track_caller]
fn step_until(job: &mut Derivation, mut is_done: impl FnMut(&DeriveReport) -> bool) -> DeriveReport {
    let started = Instant::now();
    loop {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        if let Some(report) = job.step_timeout(PATIENCE).unwrap().filter(&mut is_done) {
            return report;
        }
    }
}

#[track_caller]
fn next_write(job: &mut Derivation) -> DeriveReport {
    step_until(job, |report| report.compared_all || report.difference != ReplaceSummary::default())
}

#[track_caller]
fn failure(job: &mut Derivation) -> Error {
    let started = Instant::now();
    let steps = std::iter::repeat_with(|| job.step_timeout(Duration::from_millis(50)));
    steps.take_while(|_| started.elapsed() < PATIENCE).find_map(Result::err).expect("it fails")
}

const STOCK: &str = "CREATE TABLE stock (id integer PRIMARY KEY, sku text, qty integer);
    INSERT INTO stock VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)";

#[test]
fn a_start_writes_only_what_differs_and_a_commit_only_what_changed() {
    let store = store_with(STOCK);
    let out = store.table("out").unwrap();
    out.write(Batch::new().put("a", r#"{"qty":1,"sku":"a"}"#).put("b", "{}").put("z", "{}")).unwrap();
    let mut job = derive(&store, "SELECT sku, qty FROM stock", &["SKU"]);
    assert_eq!(
        job.step().unwrap().difference,
        ReplaceSummary { added: 1, changed: 1, removed: 1, unchanged: 1 }
    );
    assert_eq!(writes(&store), 6);

    // The row of "a" has another key in the result, and the same one in the table.
    run(&store, "UPDATE stock SET id = id + 10, qty = qty * qty WHERE id < 3");
    assert_eq!(next_write(&mut job).difference, ReplaceSummary { changed: 1, ..Default::default() });
    run(&store, "DELETE FROM stock WHERE sku = 'c'");
    assert_eq!(next_write(&mut job).difference.removed, 1);
    assert_eq!((writes(&store), out.history("c").unwrap().pop().unwrap().value), (8, None));
}

#[test]
fn keys_are_those_that_an_import_makes() {
    let store = store_with(STOCK);
    run(&store, "INSERT INTO stock VALUES (4, '5%/x', 4), (5, NULL, 5), (6, NULL, NULL)");
    let report = derive(&store, "SELECT sku, qty FROM stock WHERE id > 2", &["sku", "qty"]).step().unwrap();
    assert_eq!(keys(&store), ["/5", "5%25%2Fx/4", "c/3"]);
    assert_eq!(report.left_out.to_string(), "1 row is left out: 1 with no usable key");
}

#[test]
fn a_repeated_key_is_out_of_the_table_until_one_row_has_it() {
    let store = store_with(STOCK);
    let mut job = derive(&store, "SELECT sku, qty FROM stock", &["sku"]);
    job.step().unwrap();
    run(&store, "INSERT INTO stock VALUES (4, 'a', 1), (5, 'a', 1000)");
    let report = next_write(&mut job);
    assert_eq!(
        (report.left_out.repeated_key, report.example.unwrap()),
        (3, r#"3 rows have the key "a""#.into())
    );
    assert_eq!(keys(&store), ["b", "c"]);

    run(&store, "DELETE FROM stock WHERE id IN (1, 5)");
    assert_eq!(next_write(&mut job).left_out.total(), 0);
    assert_eq!(rows(&store)["a"], json!({"sku": "a", "qty": 1}));
}

#[test]
fn rows_that_fail_or_do_not_fit_are_left_out_until_they_are_mended() {
    let store = store_with(STOCK);
    run(&store, "CREATE TABLE out (sku text PRIMARY KEY, share integer, note text DEFAULT 'none')");
    let mut job = derive(&store, "SELECT sku, 6 / qty AS share FROM stock WHERE 9 / (qty - 9) < 0", &[]);
    job.step().unwrap();
    run(&store, "UPDATE stock SET qty = CASE id WHEN 1 THEN 0 WHEN 2 THEN 4 ELSE 9 END");
    let left_out = next_write(&mut job).left_out;
    assert_eq!((left_out.failed_cell, left_out.refused, left_out.failed_condition), (1, 1, 1));
    assert!(rows(&store).is_empty());

    run(&store, "UPDATE stock SET qty = 2");
    assert_eq!(next_write(&mut job).left_out.total(), 0);
    assert_eq!(rows(&store)["b"], json!({"sku": "b", "share": 3, "note": "none"}));
}

#[test]
fn data_that_looks_like_a_failed_cell_is_stored() {
    let (store, row) = (Store::in_memory(), json!({"id": "a", "reply": {"error": "busy"}}));
    store.table("calls").unwrap().put("a", row.to_string()).unwrap();
    derive(&store, "SELECT id, reply FROM calls", &["id"]).step().unwrap();
    assert_eq!(rows(&store)["a"], row);
}

#[test]
fn a_query_that_cannot_fill_the_table_is_refused_before_anything_is_made() {
    let store = store_with(STOCK);
    assert!(refusal(&store, "SELECT sku FROM stock", &["id"]).contains(r#"no column "id""#));
    assert!(refusal(&store, "SELECT sku FROM stock", &[]).contains("`DeriveOptions::key`"));
    assert_eq!(store.table_names().unwrap(), ["stock"]);

    run(
        &store,
        "CREATE TABLE out (sku text PRIMARY KEY, qty integer NOT NULL, at timestamptz DEFAULT now())",
    );
    for (query, key, cause) in [
        ("SELECT sku, qty FROM stock", "qty", "the primary key"),
        ("SELECT id, sku, qty FROM stock", "sku", r#"has no column "id""#),
        ("SELECT sku FROM stock", "sku", "not null"),
        ("SELECT sku, qty FROM stock", "sku", "default is the time"),
    ] {
        let message = refusal(&store, query, &[key]);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_cycle_is_refused_even_if_a_view_makes_it_later() {
    let store = store_with(STOCK);
    run(&store, "CREATE VIEW v AS SELECT sku FROM stock");
    let mut job = derive(&store, "SELECT sku FROM v", &["sku"]);
    job.step().unwrap();
    assert!(refusal(&store, "SELECT sku FROM out", &["sku"]).contains("cycle"));
    run(&store, "CREATE OR REPLACE VIEW v AS SELECT sku || 'x' AS sku FROM out");
    assert!(failure(&mut job).to_string().contains("cycle"));
    assert_eq!(writes(&store), 3);
}

#[test]
fn a_ttl_is_refused_even_if_it_is_set_later() {
    let store = store_with(STOCK);
    let mut job = derive(&store, "SELECT sku FROM stock", &["sku"]);
    job.step().unwrap();
    store.table("out").unwrap().alter(Alteration::Ttl(Some(Duration::from_secs(3600)))).unwrap();
    assert!(failure(&mut job).to_string().contains("has a ttl"));
    assert!(refusal(&store, "SELECT sku FROM stock", &["sku"]).contains("has a ttl"));
}

#[test]
fn only_the_first_result_is_guarded_against_mass_removal() {
    let store = store_with(STOCK);
    run(&store, "CREATE VIEW v AS SELECT sku FROM stock");
    let mut job = derive(&store, "SELECT sku FROM v", &["sku"]);
    job.step().unwrap();
    let error = derive(&store, "SELECT sku FROM stock WHERE id = 1", &["sku"]).step().unwrap_err();
    assert!(error.to_string().contains("would remove 2 of 3"), "{error}");

    run(&store, "CREATE OR REPLACE VIEW v AS SELECT sku FROM stock WHERE id = 1");
    assert_eq!(
        next_write(&mut job).difference,
        ReplaceSummary { removed: 2, unchanged: 1, ..Default::default() }
    );
    assert_eq!(writes(&store), 5);
}

#[test]
fn an_empty_result_makes_an_empty_table() {
    let store = store_with(STOCK);
    derive(&store, "SELECT sku FROM stock WHERE qty > 9", &["sku"]).step().unwrap();
    assert!(rows(&store).is_empty());
}

#[test]
fn a_table_that_is_dropped_or_declared_meanwhile_is_filled_again() {
    let store = store_with(STOCK);
    let mut job = derive(&store, "SELECT sku, qty FROM stock", &["sku"]);
    job.step().unwrap();
    run(&store, "DROP TABLE out; UPDATE stock SET qty = 7 WHERE id = 1");
    assert!(next_write(&mut job).compared_all);
    assert_eq!(keys(&store), ["a", "b", "c"]);

    let schema = keyfold_store::Schema::parse(["sku text", "qty integer not null"], ["sku"]).unwrap();
    store.table("out").unwrap().alter(Alteration::Declare(schema)).unwrap();
    run(&store, "UPDATE stock SET qty = NULL WHERE id = 1");
    assert_eq!(step_until(&mut job, |report| report.left_out.total() > 0).left_out.refused, 1);
    assert_eq!(keys(&store), ["b", "c"]);
}

#[test]
fn a_standby_starts_from_the_latest_sources_and_a_deposed_leader_writes_nothing() {
    let logs = Arc::new(MemoryStore::new());
    // Its tables read the log only when told to, so they lag.
    let process =
        || Store::new(LocalStore::new(logs.clone(), TableOptions { follow: false, ..Default::default() }));
    let lead =
        |store: &Store, member| store.elector(&Candidate::new("role", member)).unwrap().acquire().unwrap();
    let (first, second, query) = (process(), process(), "SELECT sku, qty FROM stock");
    run(&first, STOCK);
    let leader = lead(&first, "first");
    let mut deposed = derive(leader.store(), query, &["sku"]);
    deposed.step().unwrap();

    let mut standby = derive(&second, query, &["sku"]);
    let take_over = || {
        run(&first, "UPDATE stock SET qty = 10 WHERE id = 1");
        next_write(&mut deposed);
        leader.resign()?;
        // Most rows go while nobody leads.
        run(&first, "DELETE FROM stock WHERE id > 1");
        Ok(lead(&second, "second").store().clone())
    };
    standby.stand_by(take_over).unwrap();
    assert_eq!(failure(&mut deposed).kind(), ErrorKind::Fenced);
    assert_eq!(
        standby.step().unwrap().difference,
        ReplaceSummary { removed: 2, unchanged: 1, ..Default::default() }
    );
    assert_eq!(rows(&second), [("a".into(), json!({"sku": "a", "qty": 10}))].into());
}

#[test]
fn a_store_that_folds_only_some_partitions_is_refused() {
    let logs = Arc::new(MemoryStore::new());
    let open = |partitions| {
        Store::new(LocalStore::new(logs.clone(), TableOptions { partitions, ..Default::default() }))
    };
    run(&open(None), STOCK);
    assert!(refusal(&open(Some(vec![0])), "SELECT sku FROM stock", &["sku"]).contains("all the partitions"));
    assert_eq!(open(None).table_names().unwrap(), ["stock"]);
}

#[test]
fn commits_that_are_queued_are_written_as_one_batch() {
    let (store, query) = (store_with(STOCK), "SELECT sku, qty FROM stock");
    let mut job = derive(&store, query, &["sku"]);
    job.step().unwrap();
    // It shares the job's query, so what it has heard is queued for the job too.
    let mut witness = store.watch(query, ()).unwrap();
    for qty in 100..120 {
        run(&store, &format!("UPDATE stock SET qty = {qty} WHERE id = 1"));
        let is_heard = |event| match event {
            Event::Insert { value, .. } | Event::Update { value, .. } => {
                value.ends_with(format!(":{qty}}}").as_bytes())
            }
            _ => false,
        };
        while !is_heard(witness.recv_timeout(PATIENCE).unwrap().unwrap()) {}
    }
    step_until(&mut job, |_| rows(&store)["a"]["qty"] == 119);
    assert!(writes(&store) < 3 + 10, "{} writes", writes(&store));
}

#[test]
fn a_backlog_is_written_in_whole_commits_without_comparing_the_table() {
    let options = TableOptions { budget: Budget::new(4 << 20), ..Default::default() };
    let store = Store::new(LocalStore::new(Arc::new(MemoryStore::new()), options));
    run(&store, "CREATE TABLE wide (id integer PRIMARY KEY, pad text)");
    let mut job = derive(&store, "SELECT id, pad FROM wide", &["id"]);
    job.step().unwrap();
    for commit in 0..100 {
        let values = Vec::from_iter((0..10).map(|row| format!("({}, 'x')", commit * 10 + row)));
        run(&store, &format!("INSERT INTO wide VALUES {}", values.join(", ")));
    }
    step_until(&mut job, |report| {
        assert_eq!((report.compared_all, report.difference.added % 10), (false, 0));
        rows(&store).len() == 1000
    });
}

#[test]
fn a_takeover_keeps_the_meaning_of_a_field_that_no_row_has_any_more() {
    let store = Store::in_memory();
    let jobs = store.table("jobs").unwrap();
    jobs.write(Batch::new().put("1", r#"{"id":1}"#).put("2", r#"{"id":2,"error":"late"}"#)).unwrap();
    let mut job = derive(&store, "SELECT id FROM jobs WHERE error IS NULL", &["id"]);
    job.stand_by(|| jobs.put("2", r#"{"id":2}"#).map(|_| store.clone())).unwrap();
    job.step().unwrap();
    assert_eq!(keys(&store), ["1", "2"]);
}

#[test]
fn a_dropped_table_is_made_again_whole_and_keyed_by_its_old_primary_key() {
    let store = store_with(STOCK);
    run(&store, "CREATE TABLE out (sku text PRIMARY KEY, qty integer)");
    let mut job = derive(&store, "SELECT sku, qty FROM stock", &[]);
    job.step().unwrap();
    run(&store, "DROP TABLE out; UPDATE stock SET qty = 7 WHERE id = 1");
    assert_eq!(next_write(&mut job).difference, ReplaceSummary { added: 3, ..Default::default() });
    assert_eq!(keys(&store), ["a", "b", "c"]);
    assert_eq!(store.table("out").unwrap().definition().unwrap().schema, None);
}

#[test]
fn no_step_writes_after_a_failed_stand_by_until_the_role_is_won() {
    let store = store_with(STOCK);
    let mut job = derive(&store, "SELECT sku FROM stock", &["sku"]);
    job.stand_by(|| Err(Error::new(ErrorKind::Unavailable, "no election"))).unwrap_err();
    for _ in 0..2 {
        assert!(job.step().unwrap_err().to_string().contains("has not won its role"));
    }
    assert_eq!(store.table_names().unwrap(), ["stock"]);

    let leader = store.elector(&Candidate::new("role", "m")).unwrap().acquire().unwrap();
    job.stand_by(|| Ok(leader.store().clone())).unwrap();
    assert_eq!(job.step().unwrap().difference.added, 3);
}

#[test]
fn a_standby_that_the_guard_refuses_is_told_before_it_waits() {
    let store = store_with(STOCK);
    derive(&store, "SELECT sku FROM stock", &["sku"]).step().unwrap();
    let mut standby = derive(&store, "SELECT sku FROM stock WHERE qty < 2", &["sku"]);
    let error = standby.stand_by(|| panic!("it waited")).unwrap_err();
    assert!(error.to_string().contains("would remove 2 of 3"), "{error}");

    run(&store, "UPDATE stock SET qty = 1");
    standby.stand_by(|| Ok(store.clone())).unwrap();
    assert_eq!(standby.step().unwrap().difference.unchanged, 3);
}

#[test]
fn a_first_result_that_would_drop_a_field_is_refused_by_name() {
    let store = store_with(STOCK);
    derive(&store, "SELECT sku, qty FROM stock", &["sku"]).step().unwrap();
    let renamed = "SELECT sku, qty AS amount FROM stock";
    let error = derive(&store, renamed, &["sku"]).step().unwrap_err();
    assert!(error.to_string().contains(r#"would drop the field "qty""#), "{error}");
    let error = derive(&store, "SELECT sku FROM stock WHERE id = 1", &["sku"]).step().unwrap_err();
    assert!(error.to_string().contains(r#"2 of 3 rows and drop the field "qty""#), "{error}");
    assert_eq!(writes(&store), 3);

    let confirmed = DeriveOptions { allow_mass_removal: true, ..DeriveOptions::keyed_by(["sku"]) };
    assert_eq!(store.derive("out", renamed, (), &confirmed).unwrap().step().unwrap().difference.changed, 3);
    let mut wider = derive(&store, "SELECT sku, qty AS amount, id FROM stock", &["sku"]);
    assert_eq!(wider.step().unwrap().difference.changed, 3);
}

#[test]
fn a_declared_column_that_the_query_lacks_is_guarded_unless_it_holds_its_default() {
    let (store, query) = (store_with(STOCK), "SELECT sku, qty FROM stock");
    run(&store, "CREATE TABLE out (sku text PRIMARY KEY, qty integer, name text, note text DEFAULT 'none')");
    derive(&store, query, &[]).step().unwrap();
    run(&store, "UPDATE stock SET qty = 9; DELETE FROM stock WHERE id = 3");
    assert_eq!(derive(&store, query, &[]).step().unwrap().difference.changed, 2);

    run(&store, "UPDATE out SET name = 'Ada' WHERE sku = 'b'");
    let error = derive(&store, query, &[]).step().unwrap_err();
    assert!(error.to_string().contains(r#"would drop the field "name","#), "{error}");
    assert_eq!(rows(&store)["b"]["name"], "Ada");
}

#[test]
fn a_first_result_that_would_overwrite_plain_values_is_refused() {
    let store = store_with(STOCK);
    store.table("out").unwrap().put("a", "Ada").unwrap();
    let error = derive(&store, "SELECT sku FROM stock", &["sku"]).step().unwrap_err();
    assert!(error.to_string().contains("not JSON objects"), "{error}");
}

#[test]
fn a_mass_removal_of_rows_that_are_left_out_says_why_they_are() {
    let store = store_with(STOCK);
    run(&store, "CREATE TABLE out (sku text PRIMARY KEY, qty integer NOT NULL)");
    derive(&store, "SELECT sku, qty FROM stock", &[]).step().unwrap();
    for (columns, cause) in [
        ("'a' AS sku, qty", r#"3 with a repeated key. For example, 3 rows have the key "a". So"#),
        ("sku, nullif(qty, qty) AS qty", "3 that the table refuses. For example, "),
    ] {
        let error = derive(&store, &format!("SELECT {columns} FROM stock"), &[]).step().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_idle_leader_learns_that_its_term_is_over() {
    let store = store_with(STOCK);
    let leader = store.elector(&Candidate::new("role", "m")).unwrap().acquire().unwrap();
    let mut job = derive(leader.store(), "SELECT sku FROM stock", &["sku"]);
    job.step().unwrap();
    leader.resign().unwrap();
    assert_eq!(failure(&mut job).kind(), ErrorKind::Fenced);
}

#[test]
fn a_result_and_a_commit_may_be_larger_than_the_memory_for_them() {
    let options = TableOptions { budget: Budget::new(4 << 20), ..Default::default() };
    let store = Store::new(LocalStore::new(Arc::new(MemoryStore::new()), options));
    let fill = |letter: &str| {
        let mut batch = Batch::new();
        (0..2000).for_each(|id| {
            _ = batch.put(id.to_string(), json!({"id": id, "pad": letter.repeat(300)}).to_string())
        });
        store.table("wide").unwrap().write(&batch).unwrap();
    };
    fill("x");
    let mut job = derive(&store, "SELECT id, pad FROM wide", &["id"]);
    assert_eq!(job.step().unwrap().difference.added, 2000);
    fill("y");
    let report = next_write(&mut job);
    assert_eq!((report.compared_all, report.difference.changed), (true, 2000));
    assert!(rows(&store).values().all(|row| row["pad"] == "y".repeat(300)));
}

#[test]
fn through_random_writes_and_restarts_the_table_equals_a_fresh_query() {
    // The row of the clock tells when a commit has been written.
    const QUERY: &str = "SELECT o.tag, c.name, o.total FROM orders o LEFT JOIN customers c ON o.customer = c.id \
                         UNION ALL SELECT 'clock', '', tick FROM clock";
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let store = store_with(
            "CREATE TABLE orders (id integer PRIMARY KEY, tag text, customer integer, total integer);
             CREATE TABLE customers (id integer PRIMARY KEY, name text);
             CREATE TABLE clock (id integer PRIMARY KEY, tick integer)",
        );
        let options = DeriveOptions { allow_mass_removal: true, ..DeriveOptions::keyed_by(["tag"]) };
        let start = || store.derive("out", QUERY, (), &options).unwrap();
        let (mut job, mut before, mut written) = (start(), BTreeMap::new(), 0);
        for tick in 0..100 {
            let mut commit = keyfold_store::Commit::new();
            for _ in 0..random.u8(1..5) {
                let tag = (random.u8(..8) > 0).then(|| format!("t{}", random.u8(..8)));
                let (id, customer) = (random.u8(..12), random.u8(..4));
                let order =
                    json!({"id": id, "tag": tag, "customer": customer, "total": 10_u32.pow(random.u32(..3))});
                let named = json!({"id": customer, "name": "n".repeat(random.usize(..9))});
                match random.u8(..6) {
                    0 => commit.delete("orders", id.to_string()),
                    1 => commit.delete("customers", customer.to_string()),
                    2 => commit.put("customers", customer.to_string(), named.to_string()),
                    _ => commit.put("orders", id.to_string(), order.to_string()),
                };
            }
            store.commit(commit.put("clock", "0", json!({"id": 0, "tick": tick}).to_string())).unwrap();
            if tick > 0 && random.u8(..10) == 0 {
                job = start();
            }
            let report =
                step_until(&mut job, |_| rows(&store).get("clock").is_some_and(|row| row["total"] == tick));

            let fresh: Vec<(Option<String>, Option<String>, u32)> = store.query_as(QUERY, ()).unwrap();
            let is_sole = |tag: &Option<String>| fresh.iter().filter(|row| row.0 == *tag).count() == 1;
            let expected = BTreeMap::from_iter(fresh.iter().filter(|row| is_sole(&row.0)).filter_map(
                |(tag, name, total)| Some((tag.clone()?, json!({"tag": tag, "name": name, "total": total}))),
            ));
            assert_eq!(rows(&store), expected, "seed {seed}, tick {tick}");
            assert_eq!(report.left_out.total() as usize, fresh.len() - expected.len());
            written += expected.iter().filter(|&(key, row)| before.get(key) != Some(row)).count();
            written += before.keys().filter(|&key| !expected.contains_key(key)).count();
            assert_eq!(writes(&store), written as u64, "seed {seed}, tick {tick}");
            before = expected;
        }
    }
}
