//! Joins, groups, orders and set operations.

use crate::harness::{fails, gives};

#[test]
fn nulls_match_nothing_and_one_matches_one_point_zero() {
    gives("SELECT name, total FROM customers JOIN orders ON id = customer", "a 10, a 5, b 7");
}

#[test]
fn outer_joins_pad_the_rows_that_have_no_match() {
    gives(
        "SELECT name, total FROM customers LEFT JOIN orders ON id = customer AND total > 5",
        "a 10, b 7, c null, d null",
    );
    gives(
        "SELECT name, total FROM customers RIGHT JOIN orders ON id = customer AND name = 'b'",
        "b 7, null 1, null 10, null 3, null 5",
    );
    gives(
        "SELECT name, total FROM customers FULL JOIN orders ON id = customer WHERE qty IS NULL OR id IS NULL",
        "c null, d null, null 1, null 3",
    );
}

#[test]
fn padding_matches_no_null_in_a_later_join() {
    let joins =
        "customers c LEFT JOIN orders o ON id = o.customer LEFT JOIN orders p ON p.customer = o.customer";
    gives(&format!("SELECT name, p.total FROM {joins} WHERE name > 'b'"), "c null, d null");
}

#[test]
fn using_merges_its_columns() {
    gives(
        "SELECT * FROM (VALUES (1, 'x'), (2, 'y')) a(k, v) FULL JOIN (VALUES (2, 'p'), (3, 'q')) b(k, w) USING (k)",
        "1 x null, 2 y p, 3 null q",
    );
}

#[test]
fn a_constant_under_an_outer_join_is_padded_too() {
    gives(
        "SELECT name, one FROM customers LEFT JOIN (SELECT DISTINCT customer, 1 AS one FROM orders) o ON id = customer",
        "a 1, b 1, c null, d null",
    );
}

#[test]
fn aggregates_of_no_rows_give_one_row() {
    gives("SELECT count(*), sum(x), stddev_samp(x) FROM empty", "0 null null");
    gives("SELECT count(*) FROM empty GROUP BY x", "");
}

#[test]
fn distinct_and_filter_apply_to_their_own_aggregate() {
    gives(
        "SELECT count(*), count(DISTINCT qty), sum(DISTINCT qty), sum(qty) FILTER (WHERE total > 5) FROM orders",
        "5 3 3 3",
    );
    gives(
        "SELECT median(total), var_pop(qty), corr(total, 2 * total), bool_and(qty > 0) FROM orders",
        "5 0.4 1 false",
    );
}

#[test]
fn later_clauses_read_only_keys_and_aggregates() {
    gives(
        "SELECT qty + 1 AS more, sum(total) FROM orders GROUP BY more HAVING count(*) < 3 ORDER BY 2 DESC",
        "3 10, 1 1",
    );
    gives(
        "SELECT name, count(total) FROM customers c JOIN orders ON id = customer GROUP BY c._key",
        "a 2, b 1",
    );
    fails("SELECT total FROM orders GROUP BY qty", "must be in GROUP BY");
    fails("SELECT (SELECT total) FROM orders GROUP BY qty", "must be in GROUP BY");
}

#[test]
fn each_row_is_on_one_page() {
    let page = |offset| format!("SELECT total FROM orders ORDER BY qty LIMIT 2 OFFSET {offset}");
    [(0, "1, 5"), (2, "7, 3"), (4, "10")].into_iter().for_each(|(offset, rows)| gives(&page(offset), rows));
    gives("SELECT id FROM customers ORDER BY id DESC", "null, 3, 2, 1");
}

#[test]
fn a_rank_gives_the_top_of_each_group() {
    let ranked =
        "SELECT total, row_number() OVER (PARTITION BY qty ORDER BY total DESC) AS place FROM orders";
    gives(&format!("SELECT total FROM ({ranked}) r WHERE place = 2"), "5");
    gives("SELECT qty, rank() OVER (ORDER BY count(*)) FROM orders GROUP BY qty", "0 1, 1 3, 2 1");
}

#[test]
fn set_operations_count_copies_and_match_nulls() {
    let sides = |op| format!("SELECT customer FROM orders {op} SELECT id FROM customers");
    gives(&sides("UNION"), "1, 2, 3, 9, null");
    gives(&sides("INTERSECT"), "1, 2, null");
    gives(&sides("EXCEPT"), "9");
    gives(&sides("EXCEPT ALL"), "1, 9");
}

#[test]
fn a_row_that_cannot_be_evaluated_is_named() {
    fails("SELECT total / qty FROM orders", r#"the table "orders", key "k4""#);
    fails("SELECT sum(total / qty) FROM orders LEFT JOIN customers ON id = customer", r#"key "k4""#);
    fails("SELECT 1 / sum(qty) FROM orders GROUP BY customer", "the group whose customer is 9");
    gives("SELECT total / qty FROM orders WHERE total / qty > 5 AND qty <> 0", "7");
}

#[test]
fn a_bad_value_fails_a_range_join_only_in_a_pair_that_nothing_else_turns_away() {
    let query = |least: u32| {
        format!(
            "SELECT l.id FROM (VALUES (1, '2024-01-01'), (8, '9999-12-31'), (9, 'oops')) l (id, t) \
             JOIN (VALUES ({least}, date '2024-06-01')) r (id, d) ON l.id < r.id AND l.t::date + 1 < r.d"
        )
    };
    gives(&query(5), "1");
    fails(&query(9), "9999");
}
