//! Reads of tables over HTTP.

use keyfold_log::{Batch, Settings};
use keyfold_net::ServerOptions;
use keyfold_store::Schema;
use serde_json::json;

use crate::harness::{Scene, eventually, writable};
use crate::http_client::{Answer, send};

pub(crate) fn with_http(options: ServerOptions) -> Scene {
    let scene = Scene::with(ServerOptions { http: Some(options.listen), ..options });
    scene
        .table
        .write(Batch::new().put("a/1", r#"{"qty":1}"#).put("a/2", r#"{"qty":7}"#).put(b"b \xff+", "<p>"))
        .unwrap();
    scene
}

pub(crate) fn request(scene: &Scene, method: &str, path: &str, headers: &[&str]) -> Answer {
    send(&scene.server, &format!("{method} {path}"), headers, "")
}

pub(crate) fn get(scene: &Scene, path: &str) -> Answer {
    request(scene, "GET", path, &[])
}

#[test]
fn rows_and_groups_are_json_lines() {
    let scene = with_http(writable());
    let lines = |path| get(&scene, path).lines();
    let second = json!({"key": "a/2", "value": {"qty": 7}});
    assert_eq!(lines("/tables")[0]["rows"], 3);
    for path in
        ["/tables/t/rows/a/2", "/tables/t/rows?where=qty+%3E+5", "/tables/t/rows?to=b&reverse&limit=1"]
    {
        assert_eq!(lines(path), std::slice::from_ref(&second), "{path}");
    }
    assert_eq!(lines("/tables/t/rows/a%2F2?meta")[0]["version"], 1);
    assert_eq!(lines("/tables/t/rows/b%20%FF+"), [json!({"key_base64": "YiD/Kw==", "value": "<p>"})]);
    assert_eq!(lines("/tables/t/rows?prefix=a/&count"), [2]);
    assert_eq!(lines("/tables/t/groups?prefix=a/&agg=count,sum:qty"), [json!({"count": 2, "sum_qty": 8})]);
    (0..5u8).for_each(|key| drop(scene.table.put([b'c', key], "x".repeat(100_000)).unwrap()));
    assert_eq!(lines("/tables/t/rows?prefix=c").len(), 5);
}

#[test]
fn a_field_of_an_order_that_no_row_has_is_refused_or_noted() {
    let scene = with_http(writable());
    let misspelt = get(&scene, "/tables/t/rows?order-by=Qty");
    assert_eq!(misspelt.status, 400);
    assert!(misspelt.text().contains("the nearest is"));
    for (field, is_noted) in [("qty", false), ("price", true), ("%22Qty%22", true)] {
        let answer = get(&scene, &format!("/tables/t/rows?order-by={field}"));
        assert_eq!(
            (answer.status, answer.head.contains("keyfold-note: no row has a field")),
            (200, is_noted)
        );
    }
}

#[test]
fn a_declared_timestamp_is_filtered_and_paged_as_a_time() {
    let scene = with_http(writable());
    let schema = Schema::parse(["at timestamptz"], [""; 0]).unwrap();
    let table = scene.store.create_declared("v", &Settings::default(), &schema).unwrap();
    for (key, at) in [("a", "2024-03-01T10:00+02:00"), ("b", "2024-03-01 09:00Z"), ("c", "2024-03-01")] {
        table.put(key, json!({"at": at}).to_string()).unwrap();
    }
    let page = "/tables/v/rows?where=at%3E2024-03-01T01:00%2B01&order-by=at&limit=1&cursors";
    let first = get(&scene, page).lines().remove(0);
    let second =
        get(&scene, &format!("{page}&after={}", first["cursor"].as_str().unwrap())).lines().remove(0);
    assert_eq!([&first["key"], &second["key"]], ["a", "b"]);
    assert_eq!(get(&scene, "/tables/v/rows?where=at%3Esoon").status, 400);
}

#[test]
fn a_wrong_request_gets_a_status_and_a_reason() {
    let scene = with_http(writable());
    for (path, status, reason) in [
        ("/", 404, "/healthz"),
        ("/tables/u/rows", 404, "the tables are: t"),
        ("/tables/t/rows/none", 404, "no key"),
        ("/tables/../rows", 400, "not a table name"),
        ("/tables/t/rows?prefx=a", 400, "prefix"),
        ("/tables/t/rows?limit=x", 400, "limit"),
        ("/tables/t/watch?resume=x", 400, "not a position"),
        ("/tables/t/groups?agg=median:qty", 400, "not an aggregate"),
    ] {
        let answer = get(&scene, path);
        assert_eq!(answer.status, status, "{path}");
        assert!(answer.lines()[0]["error"].as_str().unwrap().contains(reason), "{path}");
    }
    let answer = request(&scene, "DELETE", "/tables/t/rows", &[]);
    assert_eq!((answer.status, answer.header("allow")), (405, Some("GET, HEAD")));
}

#[test]
fn a_watch_resumes_by_the_last_event_id() {
    let scene = with_http(writable());
    let watch =
        |id: &str| request(&scene, "GET", "/tables/t/watch?prefix=a/", &[&format!("Last-Event-ID: {id}")]);
    let mut first = get(&scene, "/tables/t/watch?prefix=a/");
    assert_eq!(first.header("x-accel-buffering"), Some("no"));
    let (snapshot, id) = first.batch();
    assert_eq!(snapshot, ["insert a/1", "insert a/2"]);
    scene.table.delete("a/1").unwrap();
    assert_eq!(first.changes(), ["remove a/1"]);
    assert_eq!(watch(&id).batch().0, ["remove a/1"]);
    assert_eq!(watch("snapshot").batch().0, ["reset null", "insert a/2"]);
    scene.store.drop_table("t").unwrap();
    assert!(first.text().contains("was dropped"));
    eventually(|| scene.server.stats().streams == 0);
}

#[test]
fn a_live_group_is_events_too_and_ends_with_its_reader() {
    let scene = with_http(writable());
    let mut groups = get(&scene, "/tables/t/groups?prefix=a/&by=qty&watch");
    assert_eq!(groups.batch().0, ["insert [1]", "insert [7]"]);
    scene.table.put("a/3", r#"{"qty":7}"#).unwrap();
    assert_eq!(groups.changes(), ["update [7]"]);
    drop(groups);
    eventually(|| scene.server.stats().streams == 0);
}

#[test]
fn health_and_metrics_describe_the_tables() {
    let scene = with_http(writable());
    eventually(|| get(&scene, "/healthz").status == 200);
    let metrics = get(&scene, "/metrics").text();
    assert!(metrics.contains("# TYPE keyfold_requests_total counter\n"));
    assert!(metrics.contains("\nkeyfold_table_stopped{table=\"t\"} 0\n"), "{metrics}");
}

#[test]
fn a_filter_that_is_a_mistake_is_a_bad_request() {
    let scene = with_http(writable());
    for path in ["rows?", "rows?count&", "watch?", "groups?", "groups?watch&"] {
        for comparison in ["Qty>1", "qty=1+or+qyt=7", "qty=seven"] {
            let answer = get(&scene, &format!("/tables/t/{path}where={}", comparison.replace('>', "%3E")));
            assert_eq!(answer.status, 400, "{path} {comparison}");
        }
    }
}

#[test]
fn where_may_be_sql() {
    let scene = with_http(writable());
    let rows = |condition: &str| get(&scene, &format!("/tables/t/rows?where={condition}")).text().to_owned();
    assert!(rows("qty=7").contains(r#""qty":7"#));
    assert_eq!(rows("qty=-5+or+QTY+in+(7,-9)"), rows("qty=7"));
}

#[test]
fn a_live_group_is_checked_when_it_begins_and_not_when_its_client_comes_back() {
    let scene = with_http(writable());
    for path in ["/tables/t/groups?watch&by=Qty", "/tables/t/groups?watch&where=Qty=1"] {
        assert_eq!(get(&scene, path).status, 400, "{path}");
        assert_eq!(request(&scene, "GET", path, &["Last-Event-ID: snapshot"]).status, 200, "{path}");
    }
}

#[test]
fn rows_are_ordered_and_paged_by_cursors() {
    let scene = with_http(writable());
    scene.table.create_index("by_qty", ["qty"]).unwrap();
    let page = |more: &str| get(&scene, &format!("/tables/t/rows?order-by=qty:desc&limit=1&{more}"));
    let [first] = &page("cursors").lines()[..] else { panic!() };
    assert_eq!(first["key"], "a/2");
    let after = format!("after={}", first["cursor"].as_str().unwrap());
    assert_eq!(page(&after).lines(), [json!({"key": "a/1", "value": {"qty": 1}})]);
    assert_eq!(page("after=x").status, 400);
    assert_eq!(get(&scene, &format!("/tables/t/rows?{after}")).status, 400);
    eventually(|| page("explain").text() == "Get rows reversed limit 1\n  Index by_qty (qty)\n");
    assert!(get(&scene, "/tables/t/groups?where=qty%3D7&explain").text().contains("Index by_qty"));
}
