//! HTTP/2, where one connection carries many requests.

use std::sync::Arc;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, RecvStream};
use hyper::{Request, Response};
use keyfold_log::Batch;
use keyfold_net::{Limits, Server, ServerOptions};
use keyfold_runtime::{Budget, Share, cores};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::access::{READ, WRITE, certify, with_tokens};
use crate::harness::{PATIENCE, eventually, writable};
use crate::http::with_http;
use crate::http_client::{send, sql_path};
use crate::http_limits::{impatient, within};

/// One connection, whose streams take nothing but what a test reads.
struct Connection {
    runtime: Runtime,
    requests: SendRequest<Bytes>,
    driver: JoinHandle<Result<(), h2::Error>>,
}

impl Connection {
    fn over<S>(connect: impl Future<Output = S>) -> Self
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let (runtime, mut builder) = (Runtime::new().unwrap(), Builder::new());
        builder.initial_connection_window_size(1 << 30);
        let (requests, driver) = runtime.block_on(async { builder.handshake(connect.await).await.unwrap() });
        Self { driver: runtime.spawn(driver), runtime, requests }
    }

    fn to(server: &Server) -> Self {
        Self::over(async { TcpStream::connect(server.http_address().unwrap()).await.unwrap() })
    }

    #[track_caller]
    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await }).unwrap()
    }

    fn start(&self, request: hyper::http::request::Builder, body: &str) -> ResponseFuture {
        let mut requests = self.wait(self.requests.clone().ready()).unwrap();
        let (response, mut upload) =
            requests.send_request(request.body(()).unwrap(), body.is_empty()).unwrap();
        if !body.is_empty() {
            upload.send_data(body.to_owned().into(), true).unwrap();
        }
        response
    }

    fn send(&self, request: hyper::http::request::Builder, body: &str) -> Response<RecvStream> {
        self.wait(self.start(request, body)).unwrap()
    }

    /// Reads the body until it has had `words`, or with none to its end.
    fn read(&self, response: &mut Response<RecvStream>, words: Option<&str>) -> Result<String, h2::Error> {
        let mut text = String::new();
        while !words.is_some_and(|words| text.contains(words))
            && let Some(data) = self.wait(response.body_mut().data()).transpose()?
        {
            response.body_mut().flow_control().release_capacity(data.len())?;
            text.push_str(&String::from_utf8_lossy(&data));
        }
        assert!(words.is_none_or(|words| text.contains(words)), "{text}");
        Ok(text)
    }
}

fn request(method: &str, path: &str) -> hyper::http::request::Builder {
    Request::builder().method(method).uri(format!("https://localhost{path}"))
}

#[test]
fn tls_offers_it_and_each_request_has_its_own_access() {
    let folder = tempfile::tempdir().unwrap();
    let scene = with_http(ServerOptions {
        tls: Some(certify(folder.path(), "server", "localhost")),
        ..with_tokens()
    });
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(folder.path().join("server.pem")).unwrap()).unwrap();
    #[allow(deprecated, reason = "the server uses ring too")]
    let mut config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec!["http/1.1".into(), "h2".into()];
    let connection = Connection::over(async {
        let socket = TcpStream::connect(scene.server.http_address().unwrap()).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let socket = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
        assert_eq!(socket.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        socket
    });
    let ask = |method, path, token: &str, body| {
        connection.send(request(method, path).header("authorization", format!("Bearer {token}")), body)
    };
    let mut watches = [(); 20].map(|()| ask("GET", "/tables/t/watch", READ, ""));
    let statuses = [WRITE, READ, ""].map(|token| ask("PUT", "/tables/t/rows/new", token, "v").status());
    assert_eq!(statuses, [204, 403, 401]);
    watches.iter_mut().for_each(|watch| drop(connection.read(watch, Some(r#""key":"new""#)).unwrap()));
    assert_eq!(scene.server.stats().connections, 1);
    assert_eq!(connection.requests.current_max_send_streams(), 256);
}

#[test]
fn the_authority_is_checked_as_a_host_is_and_a_head_has_no_body() {
    let scene = with_http(writable());
    let connection = Connection::to(&scene.server);
    let rebound = || Request::put("http://rebound.example.com/tables/t/rows/k");
    assert_eq!(connection.send(rebound(), "").status(), 403);
    assert_eq!(connection.send(rebound().header("host", "localhost"), "").status(), 403);
    for path in ["/tables/t/rows/a/1", "/tables/t/watch"] {
        let mut head = connection.send(request("HEAD", path), "");
        assert_eq!((head.status().as_u16(), connection.read(&mut head, None).unwrap()), (200, String::new()));
    }
}

#[test]
fn a_stream_that_stalls_is_reset_alone_and_gives_its_memory_back() {
    let budget = Budget::new(1 << 30);
    let (server, store) = within(&budget, impatient());
    let mut batch = Batch::new();
    (0..10).for_each(|key| _ = batch.put(key.to_string(), vec![b'x'; 100_000]));
    store.table("large").unwrap().write(batch.put("huge", vec![b'x'; 4 << 20])).unwrap();
    store.table("t").unwrap().put("k", "1").unwrap();

    let connection = Connection::to(&server);
    let mut healthy = connection.send(request("GET", "/tables/t/watch"), "");
    let paths = ["rows", "watch", "rows/huge", "rows/0"];
    let stalled = paths.map(|path| connection.send(request("GET", &format!("/tables/large/{path}")), ""));
    let (unfinished, _upload) = connection
        .requests
        .clone()
        .send_request(request("PUT", "/tables/t/rows/k").body(()).unwrap(), false)
        .unwrap();
    assert_eq!(connection.wait(unfinished).unwrap().status(), 408);
    eventually(|| server.stats().streams == 1 && budget.used(Share::Readers) < 50_000);
    for mut stream in stalled {
        assert_eq!(connection.read(&mut stream, None).unwrap_err().reason(), Some(Reason::CANCEL));
    }

    assert_eq!(connection.send(request("PUT", "/tables/t/rows/later"), &"v".repeat(1 << 20)).status(), 204);
    connection.read(&mut healthy, Some(r#""key":"later""#)).unwrap();
    let mut whole = connection.send(request("GET", "/tables/large/rows"), "");
    assert_eq!(connection.read(&mut whole, None).unwrap().lines().count(), 11);
}

/// A server of little memory, whose table `t` has rows of 100 kB.
fn short_of_memory() -> (Server, Budget) {
    let (budget, mut batch) = (Budget::new(32 << 20), Batch::new());
    let (server, store) = within(&budget, Limits { stall: PATIENCE * 2, ..Limits::default() });
    (0..10).for_each(|key| _ = batch.put(key.to_string(), vec![b'x'; 100_000]));
    store.table("t").unwrap().write(&batch).unwrap();
    (server, budget)
}

#[test]
fn many_stalled_streams_stay_near_the_budget() {
    for path in ["/tables/t/rows", "/tables/t/rows/0", "/tables/t/watch", "/sql?q=SELECT+_value+FROM+t"] {
        let (server, budget) = short_of_memory();
        let connection = Connection::to(&server);
        let _stalled = Vec::from_iter((0..250).map(|_| connection.start(request("GET", path), "")));
        let mut most = 0;
        eventually(|| {
            let used = budget.used(Share::Readers);
            most = most.max(used);
            most > budget.limit(Share::Readers) && used < most
        });
        // Each core may have been making some parts when the share ran out.
        assert!(most < budget.limit(Share::Readers) + cores() * (4 << 20), "{path}: {most}");
        assert_eq!(send(&server, "GET /tables/t/rows", &[], "").lines().len(), 10);
    }
}

#[test]
fn a_socket_that_takes_nothing_is_closed_when_memory_is_short() {
    let (server, budget) = short_of_memory();
    let (runtime, mut builder) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), Builder::new());
    builder.initial_window_size(1 << 30).initial_connection_window_size(1 << 30);
    // The connection is no longer driven once this returns.
    let _streams = runtime.block_on(async {
        let socket = TcpStream::connect(server.http_address().unwrap()).await.unwrap();
        let (mut requests, driver) = builder.handshake::<_, Bytes>(socket).await.unwrap();
        tokio::spawn(driver);
        let scan =
            |_| requests.send_request(request("GET", "/tables/t/rows").body(()).unwrap(), true).unwrap().0;
        let mut streams = Vec::from_iter((0..200).map(scan));
        (streams.remove(0).await.unwrap(), streams)
    });
    eventually(|| server.stats().connections == 0 && budget.used(Share::Readers) < 50_000);
}

#[test]
fn one_connection_leaves_room_for_the_requests_of_others() {
    let (server, _) = short_of_memory();
    let (connection, path) = (Connection::to(&server), format!("/tables/t/watch?key={}", "k".repeat(2000)));
    let watches = Vec::from_iter((0..60).map(|_| connection.send(request("GET", &path), "")));
    assert_eq!([watches[0].status(), watches[59].status()], [200, 429]);
    assert_eq!(send(&server, &format!("GET {path}"), &[], "").status, 200);
}

#[test]
fn the_bodies_of_one_connection_leave_room_for_those_of_others() {
    let budget = Budget::new(80 << 20);
    let (server, _) = within(&budget, Limits::default());
    let (connection, put) = (Connection::to(&server), || request("PUT", "/tables/t/rows/k"));
    let (slow, mut upload) =
        connection.requests.clone().send_request(put().body(()).unwrap(), false).unwrap();
    upload.send_data(vec![b'x'; 3 << 20].into(), false).unwrap();
    eventually(|| budget.used(Share::Requests) > 3 << 20);
    let value = "v".repeat(3 << 19);
    assert_eq!(connection.send(put(), &value).status(), 429);
    assert_eq!(send(&server, "PUT /tables/t/rows/k", &[], &value).status, 204);
    upload.send_data(Bytes::new(), true).unwrap();
    assert_eq!(connection.wait(slow).unwrap().status(), 204);
    assert_eq!(connection.send(put(), &value).status(), 204);
}

#[test]
fn a_connection_is_closed_once_it_is_idle_and_not_while_a_watch_is_quiet() {
    let scene = with_http(ServerOptions { limits: impatient(), ..writable() });
    let [watching, idle] = [(); 2].map(|()| Connection::to(&scene.server));
    let mut watch = watching.send(request("GET", "/tables/t/watch"), "");
    assert_eq!(idle.send(request("GET", "/tables"), "").status(), 200);
    eventually(|| idle.driver.is_finished());
    scene.table.put("later", "1").unwrap();
    watching.read(&mut watch, Some("later")).unwrap();
    drop(watch);
    eventually(|| scene.server.stats().connections == 0);
}

#[test]
fn long_queries_of_one_connection_leave_threads_to_others_and_end_with_it() {
    let (server, store) = within(&Budget::new(1 << 30), Limits::default());
    let mut batch = Batch::new();
    (0..2000).for_each(|n| _ = batch.put(n.to_string(), format!(r#"{{"n":{n}}}"#)));
    store.table("t").unwrap().write(&batch).unwrap();
    let endless = "SELECT count(*) FROM t a, t b, t c, t d WHERE a.n + b.n + c.n + d.n < 0";

    let connection = Connection::to(&server);
    let gets = [(); 50].map(|()| connection.start(request("GET", &sql_path(endless)), ""));
    let posts = [(); 50].map(|()| connection.start(request("POST", "/sql"), endless));
    eventually(|| server.stats().requests == 100);
    assert_eq!(connection.send(request("GET", "/tables/t/rows/7"), "").status(), 200);
    for _ in 0..5 {
        assert_eq!(send(&server, "POST /sql", &[], "SELECT count(*) FROM t").status, 200);
    }
    drop((gets, posts));
    assert_eq!(connection.send(request("GET", "/sql?q=SELECT+1"), "").status(), 200);
    eventually(|| server.stats().streams == 0);
}
