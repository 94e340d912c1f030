//! Ordered scans and indexes, through a server.

use keyfold_log::Batch;
use keyfold_rows::Filter;
use keyfold_store::codec::{Encode, decode_all};
use keyfold_table::Scan;
use keyfold_view::Query;

use crate::harness::{Scene, connect};

#[test]
fn pages_in_the_order_of_a_field_are_the_same_with_or_without_an_index() {
    let scene = Scene::new();
    let table = connect(&scene.server.url()).store().table("t").unwrap();
    let mut batch = Batch::new();
    (0..100).for_each(|n| _ = batch.put(format!("{n:02}"), format!(r#"{{"n":{}}}"#, n % 10)));
    table.write(&batch).unwrap();
    let first = Scan::all().order_by("n:desc").unwrap().at_most(7);
    let expected = Vec::from_iter((0..100).rev().map(|n| format!("{}{}", n % 10, n / 10)));
    for has_index in [false, true] {
        if has_index {
            table.create_index("by_n", ["n"]).unwrap();
        }
        let (mut page, mut keys) = (first.clone(), Vec::new());
        while let rows @ [.., (key, value)] =
            &table.scan(page.clone()).unwrap().collect::<Result<Vec<_>, _>>().unwrap()[..]
        {
            keys.extend(rows.iter().map(|(key, _)| String::from_utf8_lossy(key).into_owned()));
            page = first.clone().after(first.cursor_at(key, value));
        }
        assert_eq!(keys, expected);

        let three: Filter = "n = 3".parse().unwrap();
        let query = Query::new("", "count,sum:n").unwrap().filter(three.clone());
        assert_eq!(
            table.group(&query).unwrap().rows.next().unwrap().unwrap().1,
            r#"{"count":10,"sum_n":30}"#
        );
        for plan in [table.explain(first.clone()), table.explain_count(three), table.explain_group(&query)] {
            assert_eq!(plan.unwrap().concat().contains("Index by_n (n)"), has_index);
        }
    }
}

#[test]
fn a_server_refuses_a_misspelt_order_or_index_unless_it_is_in_quotes() {
    let scene = Scene::new();
    let table = connect(&scene.server.url()).store().table("t").unwrap();
    table.put("a", r#"{"placed":1}"#).unwrap();
    for (field, is_refused) in [("plcaed", true), (r#""plcaed""#, false)] {
        let scan = Scan::all().order_by(field).unwrap();
        for error in
            [table.scan(scan.clone()).err(), table.count(scan).err(), table.create_index("i", [field]).err()]
        {
            let offers_nearest = error.map(|error| error.to_string().contains(r#"the nearest is "placed""#));
            assert_eq!(offers_nearest, is_refused.then_some(true));
        }
    }
    assert_eq!(table.definition().unwrap().indexes[0].fields(), ["plcaed"]);
}

#[test]
fn a_scan_in_key_order_has_the_bytes_that_the_first_servers_read() {
    let (scan, mut bytes) = (Scan::all().before("k").reversed().at_most(5), Vec::new());
    scan.put(&mut bytes);
    assert_eq!(bytes, b"\0\0\0\x01\x01k\x01\x01\x05");
    assert_eq!(decode_all(&bytes), Ok(scan));
}
