//! What names mean, and what is refused.

use crate::harness::{fails, gives, plan};

#[test]
fn unquoted_names_match_in_any_case_and_results_keep_the_spelling() {
    let planned =
        plan("SELECT NAME, c.Id, id, home.CITY, count(*) FROM Customers C GROUP BY 1, 2, 4").unwrap();
    assert_eq!(
        Vec::from_iter(planned.columns.iter().map(|(name, _)| name)),
        ["Name", "id", "id_1", "CITY", "count"]
    );
    gives("SELECT home.city FROM customers WHERE id = 1", "Oslo");
    fails(r#"SELECT "name" FROM customers"#, r#"did you mean "Name""#);
}

#[test]
fn a_wrong_name_is_pointed_at_with_the_nearest() {
    fails("SELECT totl FROM orders", r#"there is no column "totl": did you mean "total"?"#);
    fails("SELECT 1\nFROM order", "line 2, column 6");
    fails("SELECT home.town FROM customers", "no row has a value at");
    fails("SELECT total FROM orders a, orders b", "it could be a.total or b.total");
}

#[test]
fn an_empty_table_takes_the_names_that_no_other_has() {
    gives("SELECT name, anything FROM customers LEFT JOIN empty ON other = id WHERE id = 1", "a null");
}

#[test]
fn a_quoted_literal_takes_the_kind_of_its_column() {
    gives("SELECT name FROM customers WHERE id = '2'", "b");
    gives("SELECT v FROM mixed WHERE v = '2' OR v = '1'", "2");
    assert!(plan("SELECT 1 FROM customers WHERE name = 2").is_err());
}

#[test]
fn what_keyfold_lacks_is_refused_by_name() {
    fails("WITH RECURSIVE r AS (SELECT 1) SELECT * FROM r", "WITH RECURSIVE is not supported");
    fails("SELECT DISTINCT ON (qty) total FROM orders", "DISTINCT ON is not supported");
    fails("SELECT sum(qty) OVER () FROM orders", "sum as a window function is not supported");
    fails("SELECT * FROM orders FOR UPDATE", "FOR UPDATE");
}

#[test]
fn an_outer_table_comes_before_an_inner_column_of_its_name() {
    gives(
        "SELECT name FROM customers customer WHERE EXISTS (SELECT FROM orders WHERE customer = customer.id)",
        "a, b",
    );
}

#[test]
fn using_hides_only_the_name_that_it_lists() {
    let pairs = "(SELECT id, id AS twin FROM customers) a JOIN (SELECT 2 AS id, 2 AS two) b USING (id)";
    gives(&format!("SELECT *, twin + two FROM {pairs}"), "2 2 2 4");
    fails("SELECT * FROM orders a JOIN orders b USING (qty, qty)", r#"USING names "qty" twice"#);
}

#[test]
fn a_computed_column_has_the_kinds_of_its_fields() {
    gives("SELECT customer FROM orders GROUP BY 1 HAVING max(total) > '9'", "1");
    gives("SELECT name FROM customers WHERE coalesce(id, 0) IN ('0', '2')", "b, d");
    gives("SELECT name FROM customers WHERE CASE WHEN id > 1 THEN greatest(id, 3) END = '3'", "b, c");
    gives("SELECT * FROM (SELECT id FROM customers UNION SELECT total FROM orders) u WHERE id = '7'", "7");
    gives("SELECT id FROM customers a FULL JOIN customers b USING (id) WHERE id = '3'", "3");
    gives("SELECT sum(coalesce(id, '10')) FROM customers", "16");
    gives("SELECT coalesce(id, 'none') FROM customers WHERE coalesce(id, 'none') = 'none'", "none");
    gives("SELECT count(*) FROM mixed WHERE coalesce(v, 0) = '2'", "1");
    fails("SELECT 1 FROM customers HAVING min(name) = 2", "holds only text");
}

#[test]
fn what_is_inside_a_key_of_a_group_can_be_selected() {
    gives("SELECT home.city, count(*) FROM customers GROUP BY home", "Oslo 1, null 3");
}

#[test]
fn a_misspelled_aggregate_offers_the_nearest() {
    fails("SELECT cont(*) FROM orders", "did you mean count?");
    fails("SELECT stdev(DISTINCT qty) FROM orders", "did you mean stddev?");
    gives("SELECT pg_catalog.count(*) FROM orders WHERE ROW(qty, total) IN (SELECT 1, 5)", "1");
}

#[test]
fn a_subquery_selects_from_its_empty_table() {
    gives("SELECT (SELECT max(id) FROM empty) FROM customers WHERE id = 1", "null");
    gives("SELECT (SELECT id + count(*) FROM empty) FROM customers WHERE id = 1", "1");
    gives("SELECT count(*) FROM customers a, customers b WHERE a.id IN (SELECT id FROM empty)", "0");
    let planned = plan("SELECT name FROM customers WHERE id NOT IN (SELECT id FROM empty)").unwrap();
    assert_eq!(planned.binding["empty"].named, ["id"]);
}

#[test]
fn a_path_is_checked_through_a_subquery() {
    gives("SELECT s.home.CITY FROM (SELECT DISTINCT home FROM customers) s", "Oslo, null");
    fails("SELECT home.town FROM (SELECT home FROM customers) s", "no row has a value at");
}

#[test]
fn a_mistake_in_a_join_or_a_union_is_pointed_at_its_side() {
    fails("SELECT 1 FROM orders\nNATURAL JOIN customers", "line 2, column 14");
    fails("SELECT 1 FROM orders,\nLATERAL (SELECT 1) s", "line 2, column 10");
    fails("SELECT 1 UNION SELECT 2 UNION\nSELECT 3, 4", "line 2, column 1");
}
