//! A moment of each fuzz target and each stress job, and the store that every version must open.

use std::process::Command;
use std::time::Duration;

use keyfold::{Event, Filter, Scan, Token, WatchOptions};
use keyfold_checks::folder;
use keyfold_checks::fuzz::TARGETS;

fn run(program: &str, args: &[&str]) {
    let output = Command::new(program).args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn every_fuzz_target_passes_its_samples_and_some_changed_ones() {
    TARGETS.iter().for_each(|target| run(env!("CARGO_BIN_EXE_fuzz"), &[target.name, "--seconds", "0.15"]));
}

#[test]
fn each_limit_is_refused_by_name_under_a_cap_on_memory() {
    run(env!("CARGO_BIN_EXE_stress"), &["--quick", "limits"]);
}

#[test]
fn the_long_stress_jobs_give_right_answers_at_a_small_size() {
    run(env!("CARGO_BIN_EXE_stress"), &["--quick", "growth", "overwrites", "large"]);
}

/// fixtures/README.md has the commands that wrote it.
#[test]
fn a_store_of_the_first_version_opens_with_its_checkpoint_settings_roles_and_positions() {
    let copy = folder::write(&folder::read(folder::FIRST_STORE));
    let store = keyfold::open(copy.path()).unwrap();
    assert_eq!(store.table_names().unwrap(), ["flags", "stock"]);

    let stock = store.table("stock").unwrap();
    stock.verify().unwrap();
    let rows: Vec<_> = stock.scan(Scan::all()).unwrap().map(Result::unwrap).collect();
    let expected = [("apple", r#"{"qty":4}"#), ("fig", "dried"), ("kiwi", ""), ("pear", r#"{"qty":2}"#)];
    assert_eq!(rows, expected.map(|(key, value)| (key.into(), value.into())));
    assert_eq!(stock.get_row("pear").unwrap().unwrap().version, 1);

    let token: Token = include_str!("../fixtures/version-1.position").trim().parse().unwrap();
    let resumed = stock.watch(WatchOptions::from(Filter::all()).resume(token)).unwrap().map(Result::unwrap);
    let changed = resumed.map_while(|event| match event {
        Event::Insert { key, .. } | Event::Update { key, .. } | Event::Remove { key, .. } => Some(key),
        _ => None,
    });
    assert_eq!(changed.collect::<Vec<_>>(), ["apple", "kiwi", "plum"]);

    let flags = store.table("flags").unwrap();
    assert_eq!(flags.info().unwrap().settings.keep_history, Some(Duration::from_secs(7 * 86_400)));
    let history: Vec<_> =
        flags.history("beta").unwrap().into_iter().map(|write| write.value.unwrap()).collect();
    assert_eq!(history, ["off", "on"]);

    let [role] = &store.roles().unwrap()[..] else { panic!("there is one role") };
    assert_eq!((&*role.role, &*role.leader.as_ref().unwrap().member, role.skipped), ("nightly", "a", 0));

    stock.put("lime", "1").unwrap();
    stock.compact().unwrap();
    assert_eq!(stock.count(Scan::all()), Ok(5));
}

#[test]
fn a_store_of_the_first_version_gets_a_catalogue_when_it_is_first_changed() {
    let copy = folder::write(&folder::read(folder::FIRST_STORE));
    let table = |name| keyfold::open(copy.path()).unwrap().table(name).unwrap();
    assert_eq!(table("stock").info().unwrap().definition, Ok(Default::default()));
    assert!(!copy.path().join("tables/__catalogue").exists());

    table("stock").create_index("by_qty", ["qty"]).unwrap();
    table("flags").alter(keyfold::Alteration::History(None)).unwrap();
    assert_eq!(table("stock").indexes().unwrap()[0].state, keyfold::table::IndexState::Ready);
    table("flags").compact().unwrap();
    assert_eq!(table("flags").history("beta").unwrap().len(), 1);
}
