//! Subscribers that take a snapshot slowly, behind buffers that hide their progress, while the table changes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use keyfold_log::Batch;
use keyfold_net::{Limits, ServerOptions};
use keyfold_rows::Filter;

use crate::harness::{Listener, Scene, writable};

const ROWS: usize = 100_000;

/// Its snapshot is larger than any buffer, and a few writes make an old version costly to keep.
fn large_table() -> Scene {
    let limits = Limits { queue_bytes: 4096, ..Limits::default() };
    let scene = Scene::with(ServerOptions { limits, http: Some(writable().listen), ..writable() });
    let mut batch = Batch::new();
    (0..ROWS).for_each(|number| _ = batch.put(format!("{number:06}"), [b'x'; 100]));
    scene.table.write(&batch).unwrap();
    scene
}

/// Ten rows a second, for well over the ten seconds after which a subscriber has stalled.
fn read_slowly(scene: &Scene, mut read: impl FnMut()) {
    for round in 0..150 {
        read();
        scene.table.put("000000", round.to_string()).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_steady_client_is_not_reset() {
    let scene = large_table();
    let mut listener = Listener::new(scene.remote().watch(Filter::all()).wait().unwrap());
    read_slowly(&scene, || drop(listener.next()));
    listener.until(&scene.rows(&Filter::all()));
    assert_eq!(listener.resets, 0);
}

#[test]
fn a_steady_reader_of_http_is_not_reset() {
    let scene = large_table();
    let mut socket = TcpStream::connect(scene.server.http_address().unwrap()).unwrap();
    socket.write_all(b"GET /tables/t/watch HTTP/1.0\r\n\r\n").unwrap();
    let mut events =
        BufReader::new(socket).lines().map(Result::unwrap).filter(|line| line.starts_with("data"));
    let mut inserts = 0;
    read_slowly(&scene, || inserts += usize::from(events.next().unwrap().contains("insert")));
    assert_eq!(inserts + events.take_while(|event| !event.contains("ready")).count(), ROWS);
}
