//! Who may read and write over HTTP: tokens, tickets and origins.

use keyfold_net::{Server, ServerOptions};
use keyfold_store::Store;

use crate::access::{READ, WRITE, with_tokens};
use crate::harness::{Scene, eventually, writable};
use crate::http::{get, request, with_http};
use crate::http_client::{SQL, send};

const APP: &str = "Origin: https://app.example.com";
const DELETE_ALL: &str = "DELETE FROM t WHERE qty > 0";

fn for_the_app(options: ServerOptions) -> Scene {
    with_http(ServerOptions { allowed_origins: vec!["https://app.example.com".into()], ..options })
}

fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}")
}

/// The status of a PUT, a DELETE and a POST, whose URLs end with `query`.
fn try_writes(scene: &Scene, query: &str, headers: &[&str]) -> [u16; 3] {
    let headers = [headers, &[SQL]].concat();
    ["PUT /tables/t/rows/new", "DELETE /tables/t/rows/a/1", "POST /sql"]
        .map(|line| send(&scene.server, &format!("{line}{query}"), &headers, DELETE_ALL).status)
}

#[track_caller]
fn assert_untouched(scene: &Scene) {
    assert_eq!(scene.store.query_as::<u32>("SELECT count(*) FROM t WHERE _version < 3", ()).unwrap(), [3]);
    assert_eq!(scene.store.query_as::<u32>("SELECT count(*) FROM t", ()).unwrap(), [3]);
}

/// A ticket for `token`, and the header that sends it as a cookie.
fn ticket(scene: &Scene, token: &str, query: &str) -> (String, String) {
    let answer = request(scene, "POST", &format!("/ticket{query}"), &[&bearer(token)]);
    let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.ends_with("; HttpOnly; Secure; SameSite=Strict") && !cookie.contains(token));
    let cookie = format!("Cookie: theme=dark; {cookie}");
    (answer.json().1["ticket"].as_str().unwrap().into(), cookie)
}

#[test]
fn every_path_needs_the_token() {
    let scene = with_http(with_tokens());
    for path in
        ["/tables", "/tables/t/rows/a/1", "/tables/t/watch", "/sql?q=SELECT+1", "/metrics", "/healthz"]
    {
        assert_eq!(get(&scene, path).status, 401);
        assert_eq!(request(&scene, "GET", path, &["Authorization: Bearer wrong"]).status, 401);
        let headers = [&format!("Authorization: Bearer {READ}"), "Host: keyfold.example.com"];
        eventually(|| request(&scene, "GET", path, &headers).status == 200);
    }
}

#[test]
fn pages_of_other_origins_cannot_read() {
    let scene =
        with_http(ServerOptions { allowed_origins: vec!["https://app.example.com".into()], ..writable() });
    let ask = |headers: &[&str]| request(&scene, "GET", "/tables", headers);
    for own in ["Host: localhost:1", "Host: 127.0.0.1", "Host: [::1]:1", "Sec-Fetch-Site: none"] {
        let answer = ask(&[own]);
        assert!(answer.status == 200 && !answer.head.contains("access-control"), "{own}");
    }
    for foreign in [
        "Host: rebound.example.com",
        "Host: localhost.example.com",
        "Host: 127.0.0.1.example.com",
        "Origin: https://example.com",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
    ] {
        assert_eq!(ask(&[foreign]).status, 403, "{foreign}");
    }
    let allowed = ask(&["Origin: https://app.example.com", "Sec-Fetch-Site: cross-site"]);
    assert!(allowed.head.contains("access-control-allow-origin: https://app.example.com\r\n"));
    for wrong in ["*", "example.com", "https://example.com/"] {
        let options = ServerOptions { allowed_origins: vec![wrong.into()], ..writable() };
        assert!(Server::start(Store::in_memory(), options).is_err(), "{wrong}");
    }
}

#[test]
fn a_write_needs_a_writable_server_and_its_write_token() {
    let read_only = with_http(ServerOptions { writable: false, ..with_tokens() });
    assert_eq!(try_writes(&read_only, "", &[&bearer(WRITE)]), [403; 3]);
    assert_untouched(&read_only);

    let scene = with_http(with_tokens());
    assert_eq!(try_writes(&scene, "", &[]), [401; 3]);
    assert_eq!(try_writes(&scene, "", &[&bearer(READ)]), [403; 3]);
    assert_eq!(send(&scene.server, "POST /sql", &[&bearer(READ)], "SELECT 1; SELECT 2").status, 200);
    assert_untouched(&scene);
    assert_eq!(try_writes(&scene, "", &[&bearer(WRITE)]), [204, 204, 200]);
}

#[test]
fn a_page_that_was_not_allowed_cannot_write() {
    let scene = for_the_app(writable());
    for foreign in [
        &["Origin: https://example.com"][..],
        &["Origin: https://app.example.com.example.org"],
        &["Origin: null"],
        &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Dest: document"],
        &["Sec-Fetch-Site: same-origin"],
        &["Host: rebound.example.com"],
        // A name that is rebound to a proxy, which replaces the host.
        &["Host: 127.0.0.1", "Origin: http://rebound.example.com", "Sec-Fetch-Site: same-origin"],
    ] {
        assert_eq!(try_writes(&scene, "", foreign), [403; 3], "{foreign:?}");
    }
    for form in ["text/plain", "application/x-www-form-urlencoded", "text/plain; a=application/json", ""] {
        let post = |body| send(&scene.server, "POST /sql", &[&format!("Content-Type: {form}")], body);
        let (status, refusal) = post(DELETE_ALL).json();
        assert!(status == 403 && refusal["error"].as_str().unwrap().contains("application/sql"), "{form}");
        assert_eq!(post("SELECT 1").status, 200);
    }
    assert_untouched(&scene);
    assert_eq!(try_writes(&scene, "", &[APP, "Sec-Fetch-Site: cross-site"]), [204, 204, 200]);
}

#[test]
fn an_allowed_page_passes_its_preflight_and_reads_etags_and_notes() {
    let scene = for_the_app(with_tokens());
    let ask = |origin| {
        request(&scene, "OPTIONS", "/tables/t/rows/k", &[origin, "Access-Control-Request-Method: PUT"])
    };
    let (allowed, foreign) = (ask(APP), ask("Origin: https://example.com"));
    assert!(foreign.status == 403 && !foreign.head.contains("access-control"));
    assert_eq!(allowed.status, 200);
    assert!(allowed.header("access-control-allow-methods").unwrap().contains("PUT, DELETE"));
    assert!(allowed.header("access-control-allow-headers").unwrap().contains("if-match, if-none-match"));
    let row = request(&scene, "GET", "/tables/t/rows/a/1", &[APP, &bearer(READ)]);
    assert_eq!(row.header("access-control-expose-headers"), Some("etag, keyfold-note"));
}

#[test]
fn a_ticket_only_reads_and_gets_no_other() {
    let scene = for_the_app(with_tokens());
    assert_eq!(request(&scene, "POST", "/ticket", &[]).status, 401);
    for token in [READ, WRITE] {
        let (ticket, cookie) = ticket(&scene, token, "");
        for (query, headers) in [(format!("?ticket={ticket}"), &[APP][..]), (String::new(), &[APP, &cookie])]
        {
            let ask = |method, path| request(&scene, method, &format!("{path}{query}"), headers);
            assert_eq!(ask("GET", "/tables/t/watch").batch().0.len(), 3);
            assert_eq!(try_writes(&scene, &query, headers), [403; 3]);
            assert_eq!(ask("POST", "/ticket").status, 401);
        }
        assert_eq!(request(&scene, "GET", "/tables", &[&bearer(&ticket)]).status, 401);
        assert_eq!(get(&scene, &format!("/tables?ticket={token}")).status, 401);
    }
    assert_untouched(&scene);
}

#[test]
fn a_ticket_outlasts_a_restart_but_not_its_token_or_its_time() {
    let mut scene = with_http(with_tokens());
    let status = |scene: &Scene, ticket: &str| get(scene, &format!("/tables?ticket={ticket}")).status;
    let ((lasting, _), (brief, _)) = (ticket(&scene, READ, ""), ticket(&scene, READ, "?seconds=1"));
    scene.restart();
    assert_eq!(status(&scene, &lasting), 200);
    assert_eq!(status(&scene, &format!("9{lasting}")), 401);
    eventually(|| status(&scene, &brief) == 401);
    let changed =
        with_http(ServerOptions { read_token: "another-token-for-reading".parse().ok(), ..with_tokens() });
    assert_eq!(status(&changed, &lasting), 401);
    assert_eq!(request(&scene, "POST", "/ticket?seconds=86401", &[&bearer(READ)]).status, 400);
}

#[test]
fn a_page_that_asks_for_a_ticket_works_on_a_server_with_no_token() {
    let scene = with_http(writable());
    let (status, issued) = request(&scene, "POST", "/ticket", &["Authorization: Bearer"]).json();
    assert_eq!((status, &issued["ticket"]), (200, &"".into()));
    assert_eq!(get(&scene, "/tables?ticket=").status, 200);
}

#[test]
fn a_page_on_the_servers_own_origin_gets_a_ticket_for_its_token_and_still_cannot_write() {
    let (scene, token) = (with_http(with_tokens()), bearer(WRITE));
    let (origin, own) = ("Origin: https://keyfold.example.com", "Sec-Fetch-Site: same-origin");
    let ask = |headers: &[&str]| request(&scene, "POST", "/ticket", headers);
    let issued = ask(&[origin, own, &token]);
    assert!(issued.header("set-cookie").is_some() && !issued.head.contains("access-control"));
    assert_eq!(ask(&[origin, own]).status, 401);
    assert_eq!(ask(&[origin, &token]).status, 403);
    assert_eq!(ask(&[origin, "Sec-Fetch-Site: same-site", &token]).status, 403);
    assert_eq!(try_writes(&scene, "", &[origin, own, &token]), [403; 3]);

    let rebound = ["Host: rebound.example.com", "Origin: http://rebound.example.com", own];
    assert_eq!(request(&with_http(writable()), "POST", "/ticket", &rebound).status, 403);
}
