//! A broker that crashes.

use std::io::Write;
use std::process::Stdio;

use keyfold::OpenOptions;
use keyfold_broker::{Broker, Setup};

use super::{cli_at, first_rows, wait_until};

#[test]
fn an_import_and_a_watch_ride_out_a_crash_of_the_broker() {
    const ROWS: usize = 60_000;
    let mut broker = Broker::start(&Setup::default()).unwrap();
    let cli = cli_at(&broker.address());
    cli.ok(&["create", "t", "--partitions", "4", "-X", "socket.timeout.ms=60000"]);
    let watch = cli.start(&["watch", "t"]);
    let mut cache = first_rows(&watch);
    let mut options = OpenOptions::default();
    options.kafka.cache = None;
    let store = options.open(format!("kafka://{}", broker.address())).unwrap();
    let [table, other] = ["t", "u"].map(|name| store.table(name).unwrap());
    other.put("before", "1").unwrap();
    let live = table.live().unwrap();

    let mut import = cli.command(&["import", "t", "-", "--format", "jsonl", "--key", "id"]);
    let mut import = import.stdin(Stdio::piped()).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    let (go_on, gate) = std::sync::mpsc::channel();
    let feeding = std::thread::spawn(move || {
        for number in 0..2 * ROWS {
            // However fast the import is, some of it is left for the outage.
            if number == ROWS {
                gate.recv().unwrap();
            }
            input.write_all(format!("{{\"id\":{},\"n\":{number}}}\n", number % ROWS).as_bytes()).unwrap();
        }
    });
    wait_until(|| table.get("0").unwrap().is_some());
    broker.kill().unwrap();
    go_on.send(()).unwrap();

    wait_until(|| live.status().outage.is_some());
    assert!(table.get("0").unwrap().is_some(), "a running table keeps its rows");
    // What this writer knows of the catalogue is too old by now, so it must wait for that too.
    let late_write = std::thread::spawn(move || other.put("during", "2"));
    assert_eq!(cli.run(&["scan", "t"]).code, Some(2));
    broker.restart().unwrap();
    late_write.join().unwrap().unwrap();
    feeding.join().unwrap();
    assert!(import.wait().unwrap().success());

    let fresh = cli.json(&["scan", "t", "--cache", "fresh"]);
    assert_eq!(fresh.len(), ROWS);
    assert!(fresh.iter().all(|row| row["value"]["n"] == row["value"]["id"].as_u64().unwrap() + ROWS as u64));
    watch.follow_until(&mut cache, &fresh);
    wait_until(|| table.catch_up().is_ok() && live.status() == Default::default());
}
