//! The shapes of plans.

use crate::harness::{explain, gives};

#[test]
fn a_comma_join_of_many_tables_has_a_key_at_every_step() {
    for count in [8, 20] {
        let tables = Vec::from_iter((0..count).map(|n| format!("customers t{}", n * 3 % count))).join(", ");
        let links = Vec::from_iter((1..count).map(|n| format!("t{n}.id = t{}.id", n - 1))).join(" AND ");
        let query = format!("SELECT count(*) FROM {tables} WHERE {links}");
        let plan = explain(&query);
        assert_eq!(plan.lines().filter(|line| line.contains(".id = ")).count(), count - 1, "{plan}");
        gives(&query, "3");
    }
}

#[test]
fn conditions_reach_the_scans() {
    let on = "(id = customer AND name = 'a' AND qty = 1) OR (id = customer AND name = 'b' AND total > 5)";
    let plan = explain(&format!("SELECT total FROM customers, orders WHERE {on}"));
    assert_eq!(
        plan.lines().filter(|line| line.contains("Scan") && line.contains("where")).count(),
        2,
        "{plan}"
    );
    assert!(plan.contains("id = customer") || plan.contains("customer = id"), "{plan}");
}

#[test]
fn a_subquery_by_equality_reads_each_table_once() {
    let plan =
        explain("SELECT name FROM customers WHERE 1 < (SELECT count(*) FROM orders WHERE customer = id)");
    assert_eq!(plan.matches("Scan").count(), 2, "{plan}");
}

#[test]
fn a_correlated_condition_stays_above_the_groups_that_it_reads() {
    let plan = explain(
        "WITH d AS (SELECT customer, count(*) AS n FROM orders GROUP BY 1) \
         SELECT (SELECT sum(n) FROM d x WHERE x.customer <= d.customer) FROM d",
    );
    let below = Vec::from_iter(plan.lines().skip_while(|line| !line.contains("<=")));
    assert!(below.iter().any(|line| line.contains("Aggregate [count] by [customer]")), "{plan}");
}

#[test]
fn a_join_computes_each_side_of_an_inequality_before_it_pairs_rows() {
    let plan =
        explain("SELECT count(*) FROM customers JOIN orders ON length(name::text) < coalesce(customer, 0)");
    assert!(plan.lines().any(|line| line.contains("Select") && line.contains("length(")), "{plan}");
}
