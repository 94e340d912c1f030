//! Queries on tables that have no rows yet, whose names are bound by guesses.

use super::*;

#[test]
fn a_query_on_an_empty_table_learns_the_spelling_and_the_kinds_of_its_first_rows() {
    on_each_store(|store| {
        let table = store.open_or_create("a").unwrap();
        let mut all = [41, 42, 43]
            .map(|id| store.watch("SELECT qty FROM a WHERE customerid = $1 AND qty > '3'", (id,)).unwrap());
        table.put("1", r#"{"customerId":"42","Qty":5}"#).unwrap();
        assert!(matches!(all[1].recv(), Ok(Event::Ready(_))));
        let first = all[1].find(|event| !matches!(event, Ok(Event::Commit(_))));
        assert!(
            matches!(&first, Some(Ok(Event::Insert { value, .. })) if value == r#"{"qty":5}"#),
            "{first:?}"
        );
    });
}

#[test]
fn a_guess_is_settled_though_a_star_would_now_stand_for_more() {
    let store = &Store::in_memory();
    put(store, "a", "1", "5");
    let empty = store.open_or_create("b").unwrap();
    let mut joined = Watcher::new(store, "SELECT a.* FROM a JOIN b ON n = b.aid", "");
    store.table("a").unwrap().put("1", r#"{"n":5,"later":1}"#).unwrap();
    empty.put("1", r#"{"AID":5}"#).unwrap();
    assert_eq!(joined.read(false), "+[5]");
}

#[test]
fn a_parameter_that_no_longer_fits_leaves_the_other_queries_to_settle_their_guesses() {
    let store = &Store::in_memory();
    store.open_or_create("a").unwrap();
    let [_first, _misfit, mut last] =
        ["5", "abc", "7"].map(|n| store.watch("SELECT _key FROM a WHERE n = $1", (n,)).unwrap());
    put(store, "a", "1", "7");
    assert!(
        std::iter::from_fn(|| last.recv_timeout(PATIENCE).unwrap())
            .any(|event| matches!(event, Event::Insert { .. }))
    );
}
