//! A server over any log, with what it logs and what its HTTP face says of it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use keyfold_log::LogStore;
use keyfold_net::{Client, ClientOptions, NoticeHook, Server, ServerOptions};
use keyfold_store::{LocalStore, Store};
use keyfold_table::TableOptions;
use parking_lot::Mutex;

use crate::harness::{PATIENCE, eventually, writable};

/// What a hook has been told.
#[derive(Clone, Default)]
pub(crate) struct Notices(Arc<Mutex<Vec<String>>>);

impl Notices {
    fn hook(&self) -> NoticeHook {
        let notices = self.clone();
        NoticeHook::new(move |notice| notices.0.lock().push(notice.into()))
    }

    #[track_caller]
    pub(crate) fn expect(&self, words: &str) {
        eventually(|| self.0.lock().iter().any(|notice| notice.contains(words)));
    }
}

pub(crate) struct Served {
    pub(crate) server: Server,
    pub(crate) log: Notices,
}

impl Served {
    pub(crate) fn new(logs: Arc<dyn LogStore>, tables: TableOptions) -> Self {
        let log = Notices::default();
        let options = ServerOptions { http: Some(writable().listen), on_notice: log.hook(), ..writable() };
        Self { server: Server::start(Store::new(LocalStore::new(logs, tables)), options).unwrap(), log }
    }

    pub(crate) fn client(&self) -> (Client, Notices) {
        let notices = Notices::default();
        let options =
            ClientOptions { patience: PATIENCE, on_notice: notices.hook(), ..ClientOptions::default() };
        (Client::connect_blocking(&self.server.url(), &options).unwrap(), notices)
    }

    /// Sends a GET, and leaves its answer unread.
    pub(crate) fn send(&self, path: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.server.http_address().unwrap()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream
    }

    /// The status and body of a GET.
    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        let mut answer = String::new();
        self.send(path).read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    #[track_caller]
    pub(crate) fn expect_health(&self, status: u16, words: &str) {
        eventually(
            || matches!(self.get("/healthz"), (found, body) if found == status && body.contains(words)),
        );
    }

    pub(crate) fn metric(&self, name: &str) -> Option<u64> {
        let (_, metrics) = self.get("/metrics");
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("keyfold_")?.strip_prefix(name)?.trim().parse().ok())
    }
}
