//! Errors and notes tell a Rust program the Rust option.

// Programs know `keyfold::formats` by this name too.
use keyfold::rows::files::{Input, ReadOptions};
use keyfold::{ErrorKind, ImportOptions, Query, Store};

fn csv(text: &'static str) -> Input {
    Input::reader("rows.csv", text.as_bytes())
}

#[test]
fn a_refused_import_names_the_option_that_would_settle_it() {
    let (table, keyed) = (Store::in_memory().table("t").unwrap(), ImportOptions::keyed_by(["id"]));
    table.import(csv("id,n\na,1\nb,2\nc,3\n"), &keyed).unwrap();
    let replacing = ImportOptions { replace: true, ..keyed.clone() };
    for (text, options, option) in [
        ("id,n\na,1\n", &ImportOptions::default(), "`ImportOptions::key`"),
        ("id,n\na,1,2\n", &keyed, "`ReadOptions::skip_bad_rows`"),
        ("id,n\na,x\n", &keyed, "`ImportOptions::retype`"),
        ("id,n\na,1\n", &replacing, "`allow_mass_removal`"),
    ] {
        let error = table.import(csv(text), options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(option) && !error.to_string().contains("--"), "{error}");
    }
}

#[test]
fn a_note_on_a_file_names_the_option_too() {
    let (input, query) = (csv("id,n\na,5\nb,\"1,5\"\n"), Query::new("n", "count").unwrap());
    let notes = keyfold::view::group_file(input, &ReadOptions::default(), &query).unwrap().notes;
    assert!(notes[0].contains("`ReadOptions::decimal = Decimal::Comma`"), "{notes:?}");
}
