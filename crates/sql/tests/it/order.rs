//! What ORDER BY means, and how far it reaches.

use crate::harness::{fails, gives};

#[test]
fn a_limit_and_row_numbers_follow_the_order_of_a_subquery() {
    let ordered = "(SELECT total FROM orders ORDER BY total DESC)";
    gives(&format!("{ordered} LIMIT 2"), "10, 7");
    gives(&format!("SELECT total + 1 FROM {ordered} s WHERE total < 10 LIMIT 1 OFFSET 1"), "6");
    gives(&format!("SELECT row_number() OVER (), total FROM {ordered} s"), "1 10, 2 7, 3 5, 4 3, 5 1");
    gives("WITH s AS (SELECT name FROM customers ORDER BY id DESC LIMIT 3) SELECT * FROM s LIMIT 1", "d");
}

#[test]
fn a_place_or_an_alias_may_be_in_brackets() {
    gives("SELECT s.t FROM (SELECT total AS t FROM orders ORDER BY (1) DESC LIMIT 1) s", "10");
    gives("SELECT qty + 1 AS more, count(*) FROM orders GROUP BY (more)", "1 1, 2 3, 3 1");
}

#[test]
fn other_constants_are_mistakes() {
    fails("SELECT total FROM orders ORDER BY -1", "cannot take a constant");
    fails("SELECT count(*) FROM orders GROUP BY NULL", "cannot take a constant");
}

#[test]
fn a_selected_subquery_can_be_repeated_as_a_key() {
    let count = "(SELECT count(*) FROM orders WHERE customer = id)";
    gives(&format!("SELECT {count}, count(*) FROM customers GROUP BY {count}"), "0 2, 1 1, 2 1");
    gives(&format!("SELECT DISTINCT {count} FROM customers ORDER BY {count} DESC LIMIT 1"), "2");
}
