//! Clients that ask for too much, say nothing, or talk nonsense.

use std::io::Write;
use std::time::Duration;

use keyfold_net::{Client, ClientOptions, Limits, ServerOptions};
use keyfold_rows::Filter;
use keyfold_table::{ErrorKind, ReplaceOptions, Rows};

use crate::harness::{Scene, connect, eventually, writable};
use crate::raw::{DONE, Raw};

fn limited(limits: Limits) -> Scene {
    Scene::with(ServerOptions { limits, ..writable() })
}

#[test]
fn connections_are_limited_and_strangers_do_not_count() {
    let scene = limited(Limits { connections: 1, ..Limits::default() });
    let _stranger = Raw::connect(scene.server.address());
    let first = connect(&scene.server.url());
    let try_another = || Client::connect_blocking(&scene.server.url(), &ClientOptions::default());
    assert!(try_another().unwrap_err().to_string().contains("limit of 1 connections"));
    drop(first);
    eventually(|| try_another().is_ok());
}

#[test]
fn subscriptions_are_limited_on_each_connection_and_in_all() {
    let scene = limited(Limits { streams: 3, streams_per_connection: 2, ..Limits::default() });
    let (first, second) = (scene.remote(), scene.remote());
    let outcomes = [&first, &first, &first, &second, &second].map(|table| table.watch(Filter::all()).wait());
    let refusals: Vec<_> = outcomes.iter().flat_map(|outcome| outcome.as_ref().err()).collect();
    assert_eq!(refusals.len(), 2);
    assert!(refusals[0].to_string().contains("connection is at its limit of 2"));
    assert!(refusals[1].to_string().contains("server is at its limit of 3"));
}

#[test]
fn the_length_of_a_filter_is_limited() {
    let scene = Scene::new();
    let narrowed = |filter: Filter, letter: &str| filter.contains(&letter.repeat(65_535)).unwrap();
    let watch =
        |letters: &[&str]| scene.remote().watch(letters.iter().copied().fold(Filter::all(), narrowed)).wait();
    assert!(watch(&["a", "b", "c"]).is_ok());
    assert_eq!(watch(&["a", "b", "c", "d", "e"]).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn an_upload_is_limited() {
    let scene = limited(Limits { upload_bytes: 500_000, ..Limits::default() });
    let remote = scene.remote();
    let replace = |rows| Rows::from_pairs((0..rows).map(|key: u8| ([key], vec![0; 100_000])));
    assert_eq!(
        remote.replace(replace(9), ReplaceOptions::default()).wait().unwrap_err().kind(),
        ErrorKind::Limit
    );
    assert_eq!(remote.replace(replace(4), ReplaceOptions::default()).wait().unwrap().added, 4);
}

#[test]
fn a_long_frame_is_refused_before_it_arrives() {
    let scene = Scene::new();
    let mut raw = Raw::admitted(scene.server.address());
    raw.0.write_all(&u32::MAX.to_le_bytes()).unwrap();
    assert_eq!(raw.failure().0, ErrorKind::Limit);
    raw.expect_end();
}

#[test]
fn a_connection_that_never_says_hello_is_closed() {
    let scene = limited(Limits { admission: Duration::from_millis(50), ..Limits::default() });
    Raw::connect(scene.server.address()).expect_end();
}

#[test]
fn a_connection_that_reads_nothing_is_closed() {
    let scene = limited(Limits { stall: Duration::from_millis(100), ..Limits::default() });
    scene.table.put("k", vec![0; 1 << 20]).unwrap();
    let mut deaf = Raw::admitted(scene.server.address());
    deaf.send(0x10, 1, b"\x01tk");
    assert_eq!(deaf.receive().0, DONE);
    (0..100).for_each(|id| deaf.send(0x10, id, b"\x01tk"));
    eventually(|| {
        assert!(scene.server.stats().queued_bytes < 2 << 20);
        scene.server.stats().connections == 0
    });
}

#[test]
fn malformed_requests_are_refused_one_by_one() {
    let scene = Scene::new();
    let (mut raw, mut random) = (Raw::admitted(scene.server.address()), fastrand::Rng::with_seed(3));
    for _ in 0..2000 {
        let mut body = b"\x01u".to_vec();
        body.extend((0..random.usize(..12)).map(|_| random.u8(..) >> random.u32(..8)));
        // Credit and cancel have no answers of their own.
        raw.send(random.u8(4..0x24), 1, &body);
        raw.send(0x03, 1, b"");
        while !matches!(raw.receive().0, 0x81 | 0x82) {}
    }
    assert_eq!(scene.remote().get("k").wait(), Ok(None));
}
