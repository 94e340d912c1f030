//! A client that sends any bytes, and gives the answers as text such as `(n int4); 1; SELECT 1; idle`.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::messages::{SYNC, field, message, query, sized, spell, startup};
use crate::harness::PATIENCE;

pub(super) struct Pg<S = TcpStream> {
    pub(super) socket: BufReader<S>,
    key: Vec<u8>,
    /// The body of the latest error or notice.
    complaint: Vec<u8>,
}

pub(super) fn socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

impl Pg {
    /// To a server that asks for no password.
    pub(super) fn connect(address: SocketAddr) -> Self {
        let mut pg = Self::over(socket(address));
        assert_eq!(pg.log_in(""), "admitted; key; idle");
        pg
    }

    /// Returns once the server has taken the request.
    pub(super) fn cancel(&self) {
        self.cancel_with(&self.key);
    }

    pub(super) fn cancel_with_wrong_secret(&self) {
        self.cancel_with(&[&self.key[..7], &[!self.key[7]]].concat());
    }

    fn cancel_with(&self, key: &[u8]) {
        let mut other = Self::over(socket(self.socket.get_ref().peer_addr().unwrap()));
        assert_eq!(other.ask(&sized(&[b"\x04\xd2\x16\x2e", key].concat())), "end");
    }
}

impl<S: Read + Write> Pg<S> {
    pub(super) fn over(socket: S) -> Self {
        Self { socket: BufReader::new(socket), key: Vec::new(), complaint: Vec::new() }
    }

    /// The answers, but for the settings.
    pub(super) fn log_in(&mut self, password: &str) -> String {
        let mut answers = self.ask(&startup());
        if answers == "password?" {
            answers = format!("{answers}; {}", self.ask(&message(b'p', format!("{password}\0").as_bytes())));
        }
        Vec::from_iter(answers.split("; ").filter(|answer| !answer.contains('='))).join("; ")
    }

    pub(super) fn send(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    /// The next message, or `end` if the server has closed the connection.
    #[track_caller]
    pub(super) fn next(&mut self) -> String {
        let mut head = [0; 5];
        if let Err(error) = self.socket.read_exact(&mut head) {
            assert!(matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset), "{error}");
            return "end".into();
        }
        let [kind, len @ ..] = head;
        let mut body = vec![0; u32::from_be_bytes(len) as usize - 4];
        self.socket.read_exact(&mut body).unwrap();
        let words = spell(kind, &body);
        match kind {
            b'K' => self.key = body,
            b'E' | b'N' => self.complaint = body,
            _ => {}
        }
        words
    }

    /// The messages up to one after which the server waits for the client.
    #[track_caller]
    pub(super) fn answers(&mut self) -> String {
        let mut answers = vec![self.next()];
        while !["idle", "open", "failed", "copy in", "password?", "end"].contains(&&**answers.last().unwrap())
        {
            answers.push(self.next());
        }
        answers.join("; ")
    }

    #[track_caller]
    pub(super) fn ask(&mut self, bytes: &[u8]) -> String {
        self.send(bytes);
        self.answers()
    }

    #[track_caller]
    pub(super) fn run(&mut self, sql: &str) -> String {
        self.ask(&query(sql))
    }

    /// Sends `messages` and a Sync.
    #[track_caller]
    pub(super) fn sync(&mut self, messages: &[Vec<u8>]) -> String {
        self.ask(&[&messages.concat(), SYNC].concat())
    }

    /// Runs statements that must succeed.
    #[track_caller]
    pub(super) fn must(&mut self, sql: &str) {
        assert!(!self.run(sql).contains("ERROR"), "{sql}: {}", self.complaint(b'M'));
    }

    /// The rows of a query that must succeed.
    #[track_caller]
    pub(super) fn rows(&mut self, sql: &str) -> String {
        let answers = self.run(sql);
        match &Vec::from_iter(answers.split("; "))[..] {
            [_, rows @ .., tag, _] if tag.starts_with("SELECT") => rows.join("; "),
            _ => panic!("{sql}: {answers}: {}", self.complaint(b'M')),
        }
    }

    /// A field of the latest error or notice.
    pub(super) fn complaint(&self, name: u8) -> String {
        if self.complaint.is_empty() {
            String::new()
        } else {
            field(&self.complaint, name).unwrap_or_default()
        }
    }

    /// Sends each simple query in turn, and lists all that are answered otherwise.
    #[track_caller]
    pub(super) fn script(&mut self, cases: &[(&str, &str)]) {
        self.compare(cases.iter().map(|(sql, wanted)| (query(sql), *wanted)));
    }

    /// The same for messages, with a Sync after each case.
    #[track_caller]
    pub(super) fn exchanges(&mut self, cases: &[(&[Vec<u8>], &str)]) {
        self.compare(cases.iter().map(|(sent, wanted)| ([&sent.concat(), SYNC].concat(), *wanted)));
    }

    #[track_caller]
    fn compare<'a>(&mut self, cases: impl Iterator<Item = (Vec<u8>, &'a str)>) {
        let mut wrong = String::new();
        for (sent, wanted) in cases {
            self.complaint.clear();
            let found = self.ask(&sent);
            if found != wanted {
                let (sent, cause) = (sent.escape_ascii(), self.complaint(b'M'));
                wrong += &format!("\n{sent}\n  wanted {wanted}\n  found  {found}\n  {cause}");
            }
        }
        assert!(wrong.is_empty(), "{wrong}");
    }
}
