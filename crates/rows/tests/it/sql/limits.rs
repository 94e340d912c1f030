//! Large and deep statements work or are refused, on an ordinary thread's stack.

use keyfold_rows::sql::ast::Spanned;
use keyfold_rows::sql::{self, SqlErrorKind};
use keyfold_rows::{Column, Filter, RowBatch};

use super::{bind, outcome};

fn on_small_stack(test: fn()) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

fn nested(before: &str, inner: &str, after: &str, depth: usize) -> String {
    [&before.repeat(depth), inner, &after.repeat(depth)].concat()
}

#[test]
fn long_lists_and_chains_work() {
    on_small_stack(|| {
        let joined =
            |count, item: fn(usize) -> String, between| Vec::from_iter((0..count).map(item)).join(between);
        assert_eq!(outcome(&format!("any_n in ({})", joined(10_000, |n| format!("'{n}'"), ","))), "true");
        assert_eq!(outcome(&joined(5000, |n| format!("n = {n}"), " or ")), "true");
        assert_eq!(
            outcome(&format!("case n {} end", joined(2000, |n| format!("when {n} then -{n}"), " "))),
            "-5"
        );
    });
}

#[test]
fn the_deepest_expressions_can_be_computed() {
    on_small_stack(|| {
        assert_eq!(outcome(&nested("", "n", " + 1", 199)), "204");
        assert_eq!(outcome(&nested("case when b then ", "n", " end", 190)), "5");
        assert_eq!(outcome(&nested("coalesce(nil, -", "n", ")", 64)), "5");
        assert_eq!(outcome(&nested("(b and not ", "b", ")", 64)), "true");
    });
}

#[test]
fn the_deepest_trees_can_be_walked() {
    on_small_stack(|| {
        for text in [
            nested("", "select 1", "+1", 15_990),
            nested("", "select 1, 1", " union select 1, 1", 15_990),
            nested("", "select 1::int", "[]", 15_990),
            nested("select * from (", "select 1", ") t", 64),
            nested("select (", "select 1", ")", 64),
        ] {
            let walk = |tree: Vec<sql::ast::Statement>| {
                tree == tree.clone() && tree[0].span().start.line == 1 && !tree[0].to_string().is_empty()
            };
            assert_eq!(sql::parse(&text, walk), Ok(true));
            assert!(sql::parse(&format!("{text} ) ("), drop).is_err());
        }
    });
}

#[test]
fn what_is_past_a_limit_is_refused() {
    on_small_stack(|| {
        for text in [
            nested("", "n", " + 1", 200),
            nested("", "n", " + 1", 50_000),
            nested("", "n", "::text", 5000),
            nested("", "j", ".a", 5000),
            nested("(", "1", ")", 65),
            nested("not ", "b", "", 5000),
            nested("- ", "n", "", 5000),
            nested("nullif(", "n", ", 1)", 60),
            nested("(", "b", " between b and b)", 60),
            nested("case ", "n", " when 1 then 2 when 3 then 4 end", 60),
            nested("j.ceil(", "n", ")", 60),
            " ".repeat((16 << 20) + 1),
        ] {
            assert_eq!(
                bind(&text).map(drop).map_err(|error| error.kind()),
                Err(SqlErrorKind::Limit),
                "{text:.40}"
            );
        }
        for text in [
            nested("", "select 1, 1", " union select 1, 1", 17_000),
            nested("explain ", "select 1", "", 5000),
            nested("with w as (", &nested("", "select 1", ",1", 40_000), ") select 1", 60),
        ] {
            assert!(sql::parse(&text, drop).is_err());
        }
    });
}

#[test]
fn words_and_statements_are_counted_before_they_are_read() {
    // The tokenizer would fail at the open quote.
    for (item, count, limit) in
        [("1,", 2_000_001, "words and symbols"), (";", 100_001, "statements"), (" \n", 2_000_001, "spaces")]
    {
        let error = sql::parse(&format!("{}'", item.repeat(count)), drop).unwrap_err();
        assert!(error.kind() == SqlErrorKind::Limit && error.to_string().contains(limit), "{error}");
    }
    assert_eq!(sql::parse(&format!("select '{}'", ";".repeat(100_001)), drop), Ok(()));
}

#[test]
fn a_space_that_is_not_plain_is_named() {
    for (text, expected) in [
        ("select\u{a0}1", "no-break space (U+00A0): use a plain space, at line 1, column 7"),
        ("select 1\u{202f}as a", "no-break space (U+202F): use a plain space, at line 1, column 9"),
        ("select\n a\u{200b}", "zero-width space (U+200B): use a plain space, at line 2, column 3"),
        ("select \u{3000} 1", "unusual space (U+3000)"),
    ] {
        let message = sql::parse(text, drop).unwrap_err().pointing_into(text);
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(sql::parse("select '\u{a0}' as \"a\u{a0}b\" -- \u{a0}", drop), Ok(()));
}

#[test]
fn arguments_that_hold_too_much_text_together_are_refused() {
    let long = "repeat('x', 16000000)";
    let refusal = "the arguments of a function may have at most 128 MiB of text";
    let list = vec![long; 400].join(", ");
    for text in [
        format!("concat({list})"),
        format!("greatest({list})"),
        nested(&format!("strpos({long}, "), "''", ")::text", 10),
    ] {
        assert_eq!(outcome(&text), format!("fails: {refusal}"), "{text:.40}");
    }
    let filter = Filter::sql(&format!("concat({list}) = a")).unwrap();
    assert!(filter.try_matches(b"1", b"{}").unwrap_err().to_string().contains(refusal));
    assert_eq!(outcome(&format!("octet_length(greatest({long}, {long}))")), "16000000");
}

#[test]
fn no_argument_is_computed_after_every_row_has_failed() {
    struct OnlyA;
    impl RowBatch for OnlyA {
        fn field(&self, name: &str) -> Option<Column<'_>> {
            assert_eq!(name, "a");
            Some(Column::Numbers { mantissas: &[1, 2], scale: 0, nulls: None })
        }
    }
    let filter = Filter::sql("concat(a / 0, b) = 'x'").unwrap();
    let outcome = filter.expr().try_select(&OnlyA, &mut vec![0, 1]);
    assert_eq!(outcome.unwrap_err().message, "division by zero");
}
