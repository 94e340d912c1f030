//! A client of HTTP/1.0 on a plain socket. That version keeps bodies free of chunk headers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use keyfold_net::Server;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::harness::PATIENCE;

pub(crate) const SQL: &str = "Content-Type: application/sql";

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) head: String,
    body: BufReader<TcpStream>,
}

/// Sends `bytes` on a new connection.
pub(crate) fn open(server: &Server, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(server.http_address().unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

/// Sends a request whose `line` is a method and a path, and leaves its answer unread.
pub(crate) fn start(server: &Server, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> TcpStream {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.as_ref().len());
    open(server, [head.as_bytes(), body.as_ref()].concat())
}

pub(crate) fn send(server: &Server, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Answer {
    Answer::on(start(server, line, headers, body))
}

/// The path that runs `query`.
pub(crate) fn sql_path(query: &str) -> String {
    format!("/sql?q={}", utf8_percent_encode(query, NON_ALPHANUMERIC))
}

impl Answer {
    /// Reads the head of the answer that comes on `stream`.
    pub(crate) fn on(stream: TcpStream) -> Self {
        let (mut body, mut head) = (BufReader::new(stream), String::new());
        while body.read_line(&mut head).unwrap() > 2 {}
        Self { status: head[9..12].parse().unwrap(), head, body }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Its status, and its only line.
    pub(crate) fn json(self) -> (u16, Value) {
        (self.status, serde_json::from_str(&self.text()).unwrap())
    }

    pub(crate) fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    pub(crate) fn lines(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The events before the next one with a position, as words, and the last id up to there.
    pub(crate) fn batch(&mut self) -> (Vec<String>, String) {
        let (mut events, mut id) = (Vec::new(), String::new());
        for line in (&mut self.body).lines().map(Result::unwrap) {
            match line.split_once(": ") {
                Some(("id", value)) => id = value.into(),
                Some(("data", data)) => match serde_json::from_str::<Value>(data).unwrap() {
                    event if event["position"] == id => break,
                    event => events.push(format!("{} {}", event["event"], event["key"]).replace('"', "")),
                },
                _ => {}
            }
        }
        (events, id)
    }

    pub(crate) fn changes(&mut self) -> Vec<String> {
        (0..100).map(|_| self.batch().0).find(|events| !events.is_empty()).unwrap()
    }
}
