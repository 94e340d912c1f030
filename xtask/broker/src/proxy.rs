//! A loopback proxy in front of one broker, which can lose a reply or fall silent. Every failure to start it panics.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(90);

const NOT_LEADER_OR_FOLLOWER: i16 = 6;

/// The kinds of request whose reply can be lost, by Kafka's numbers.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names are Kafka's")]
pub enum Request {
    Produce = 0,
    CreateTopics = 19,
    DeleteTopics = 20,
    EndTxn = 26,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// The reply to the next request of this kind will be lost.
    Armed(i16),
    /// No request passes.
    Cut,
    Closed,
}

struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

impl Gate {
    fn set(&self, state: State) {
        *self.state.lock().unwrap() = state;
        self.changed.notify_all();
    }
}

/// Names itself in place of the broker in every reply, so that a client makes all its connections through it.
pub struct Proxy {
    address: SocketAddr,
    gate: Arc<Gate>,
}

impl Proxy {
    /// A proxy on a free port, for the broker at `127.0.0.1:PORT`.
    pub fn start(broker: &str) -> Self {
        let (broker, listener) = (broker.parse().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let gate = Arc::new(Gate { state: Mutex::new(State::Open), changed: Condvar::new() });
        let proxy = Self { address: listener.local_addr().unwrap(), gate: Arc::clone(&gate) };
        thread::spawn(move || {
            let is_open = |_: &TcpStream| *gate.state.lock().unwrap() != State::Closed;
            for client in listener.incoming().flatten().take_while(is_open) {
                let gate = Arc::clone(&gate);
                thread::spawn(move || relay(&client, broker, &gate));
            }
        });
        proxy
    }

    /// Its `HOST:PORT`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Runs `meanwhile`, during which no request reaches the broker.
    pub fn while_silent<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        self.gate.set(State::Cut);
        let output = meanwhile();
        self.gate.set(State::Open);
        output
    }

    /// Runs `call`, and closes the connection on which the broker answers its first `request`. A `Produce` is
    /// answered instead as by a leader that lost its partition after storing the records. No later request
    /// reaches the broker until `meanwhile` has run.
    pub fn losing_reply<T: Send>(
        &self,
        request: Request,
        call: impl FnOnce() -> T + Send,
        meanwhile: impl FnOnce(),
    ) -> T {
        self.gate.set(State::Armed(request as i16));
        thread::scope(|scope| {
            let calling = scope.spawn(call);
            let Gate { state, changed } = &*self.gate;
            let waited = changed.wait_timeout_while(state.lock().unwrap(), LIMIT, |now| *now != State::Cut);
            let timed_out = waited.unwrap().1.timed_out();
            assert!(!timed_out, "no {request:?} was answered");
            meanwhile();
            self.gate.set(State::Open);
            calling.join().unwrap()
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.gate.set(State::Closed);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

/// Serves one connection. A broker answers its requests in order.
fn relay(client: &TcpStream, address: SocketAddr, gate: &Gate) -> io::Result<()> {
    let broker = &TcpStream::connect(address)?;
    let (real, own) = (as_in_replies(address), as_in_replies(client.local_addr()?));
    let (asked, kinds) = mpsc::channel();
    let pass_requests = move || -> io::Result<()> {
        loop {
            let request = read_frame(client)?;
            drop(gate.changed.wait_while(gate.state.lock().unwrap(), |state| *state == State::Cut));
            let _ = asked.send(i16::from_be_bytes([request[4], request[5]]));
            { broker }.write_all(&request)?;
        }
    };
    let pass_replies = || -> io::Result<()> {
        loop {
            let mut reply = read_frame(broker)?;
            let kind = kinds.recv().map_err(io::Error::other)?;
            if *gate.state.lock().unwrap() == State::Armed(kind) {
                gate.set(State::Cut);
                if kind != Request::Produce as i16 {
                    return Ok(());
                }
                // In versions 9 to 12, the first partition's error follows the topic's name and the partition's number.
                let at = 10 + usize::from(reply[10]) + 5;
                reply[at..][..2].copy_from_slice(&NOT_LEADER_OR_FOLLOWER.to_be_bytes());
            }
            while let Some(at) = reply.windows(real.len()).position(|bytes| bytes == real) {
                reply[at..][..own.len()].copy_from_slice(&own);
            }
            { client }.write_all(&reply)?;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| (pass_requests(), broker.shutdown(Shutdown::Both)));
        let _ = pass_replies();
        client.shutdown(Shutdown::Both)
    })
}

fn as_in_replies(address: SocketAddr) -> Vec<u8> {
    [address.ip().to_string().as_bytes(), &u32::from(address.port()).to_be_bytes()].concat()
}

/// One request or reply, with the length that precedes it.
fn read_frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut frame = len.to_vec();
    frame.resize(4 + u32::from_be_bytes(len) as usize, 0);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}
