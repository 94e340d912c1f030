//! What one server holds within the system's limits on descriptors and memory.
//!
//! A release build of these tests runs the memory test on a million rows.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keyfold::net::{RemoteTable, Reply};
use keyfold::{Batch, Client, ClientOptions, ErrorKind, Event, Filter, Query, Scan, Subscription};

use crate::harness::{Cli, PATIENCE, Running};

/// The binary with `args`, under `ulimit` with `limit`.
fn limited(cli: &Cli, limit: &str, args: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#), env!("CARGO_BIN_EXE_keyfold")]);
    command.args(args).current_dir(cli.folder()).env_remove("KEYFOLD_STORE");
    command
}

/// The server, and a way to connect to it.
fn serve(cli: &Cli, limit: &str) -> (Running, impl Fn() -> Client + use<>) {
    let server = Running::start(limited(cli, limit, &["serve", "--writable", "--listen", "0"]));
    let address = server.event()["address"].as_str().unwrap().to_owned();
    (server, move || Client::connect_blocking(&address, &ClientOptions::default()).unwrap())
}

/// Sends them all, and then waits for each.
fn all<T>(replies: impl IntoIterator<Item = Reply<T>>) -> Vec<T> {
    Vec::from_iter(replies).into_iter().map(|reply| reply.wait_timeout(5 * PATIENCE).unwrap()).collect()
}

/// The value in the next event about a row.
fn next_value(subscription: &mut Subscription) -> String {
    loop {
        match subscription.recv_timeout(PATIENCE).unwrap().expect("an event comes") {
            Event::Insert { value, .. } | Event::Update { value, .. } => {
                return String::from_utf8_lossy(&value).into();
            }
            _ => {}
        }
    }
}

/// The most threads that the server has while `work` runs, and how many of them had each name.
fn most_threads(server: &Running, work: impl FnOnce() + Send) -> (usize, BTreeMap<String, usize>) {
    let (tasks, is_done) = (format!("/proc/{}/task", server.child.id()), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let worker = scope.spawn(work);
        let (mut most, mut names) = (0, BTreeMap::new());
        while !is_done.swap(worker.is_finished(), Ordering::Relaxed) {
            let threads = Vec::from_iter(std::fs::read_dir(&tasks).unwrap().flatten());
            if threads.len() > most {
                (most, names) = (threads.len(), BTreeMap::new());
                for thread in threads {
                    let name = std::fs::read_to_string(thread.path().join("comm"));
                    *names.entry(name.as_deref().map_or("(ended)", str::trim).into()).or_default() += 1;
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        (most, names)
    })
}

#[test]
fn thousands_of_tables_and_live_groups_need_few_descriptors_and_threads() {
    const TABLES: usize = 5000;
    const GROUPS: usize = 20_000;
    let cli = Cli::on_directory();
    let (server, connect) = serve(&cli, "-n 1024");
    let (client, grouping) = (connect(), connect());
    let tables: Vec<_> = (0..TABLES).map(|number| client.table(&format!("t{number}")).unwrap()).collect();
    let row = |table: &RemoteTable, round: u32| format!(r#"{{"table":"{}","round":{round}}}"#, table.name());

    let (threads, names) = most_threads(&server, || {
        all(tables.iter().map(|table| table.put("k", row(table, 1))));
        let found = all(tables.iter().map(|table| table.get("k")));
        assert!(tables.iter().zip(found).all(|(table, value)| value.unwrap() == row(table, 1)));
        let mut watches = all(tables.iter().map(|table| table.watch(Filter::all())));

        let counted = grouping.table("t0").unwrap();
        let query =
            |id| Query::new("id", "count").unwrap().filter(format!("id = {id}").parse::<Filter>().unwrap());
        let mut groups = all((0..GROUPS).map(|id| counted.watch_groups(&query(id).unchecked())));

        all(tables.iter().map(|table| table.put("k", row(table, 2))));
        for (table, watch) in tables.iter().zip(&mut watches) {
            assert_eq!([next_value(watch), next_value(watch)], [row(table, 1), row(table, 2)]);
        }
        let mut batch = Batch::new();
        (0..GROUPS).for_each(|id| _ = batch.put(format!("row {id}"), format!(r#"{{"id":{id}}}"#)));
        counted.write(&batch).wait().unwrap();
        for (id, group) in groups.iter_mut().enumerate() {
            assert_eq!(next_value(group), format!(r#"{{"id":{id},"count":1}}"#));
        }
        assert!(limited(&cli, "-n 1024", &["backup", "copy"]).output().unwrap().status.success());
    });
    assert!(threads < 16 + 24 * keyfold::runtime::cores(), "{threads} threads: {names:?}");

    let listed = limited(&cli, "-n 1024", &["--store", "copy", "tables"]).output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    assert_eq!(listed.lines().filter(|line| line.contains(r#""rows":1,"#)).count(), TABLES - 1);
}

#[test]
fn no_mix_of_reads_aborts_a_server_under_a_cap_of_two_gib() {
    let rows = if cfg!(debug_assertions) { 30_000 } else { 1_000_000 };
    let cli = Cli::on_directory();
    let (mut server, connect) = serve(&cli, "-v 2097152");
    let table = || connect().table("t").unwrap();
    let write = |ids: std::ops::Range<u32>, round: u32| {
        let mut batch = Batch::new();
        for id in ids {
            batch.put(
                format!("{id:08}"),
                format!(r#"{{"id":{id},"name":"customer {id:030}","round":{round}}}"#),
            );
        }
        table().write(&batch).wait().unwrap();
    };
    (0..rows).step_by(10_000).for_each(|start| write(start..start + 10_000, 0));
    table().put("large", vec![b'x'; 60 << 20]).wait().unwrap();

    let numbered = Filter::all().prefix("0").unwrap();
    let query = |number: u32| {
        let distinct = numbered.clone().field(&format!("round != {}", 1000 + number)).unwrap();
        Query::new("name", "count,min:id,max:id,distinct:round").unwrap().filter(distinct)
    };
    // Nothing that these give is read.
    let live: Vec<_> = (0..6).map(|number| table().watch_groups(&query(number))).collect();
    let once: Vec<_> =
        (0..if cfg!(debug_assertions) { 8 } else { 60 }).map(|n| table().group(&query(n))).collect();
    let large: Vec<_> = (0..20).map(|_| table().history("large")).collect();
    let mut paused = Vec::new();
    for round in 1..=40 {
        paused.push((table().scan(numbered.clone()), table().watch(numbered.clone()), table().get("large")));
        write(0..rows / 10, round);
    }

    let check = |error: Option<keyfold::Error>| {
        let is_named =
            |error: &keyfold::Error| error.kind() == ErrorKind::Limit && error.to_string().contains("budget");
        assert!(error.as_ref().is_none_or(is_named), "{error:?}");
    };
    let _held: Vec<_> =
        live.into_iter().map(|reply| reply.wait().map_err(|error| check(Some(error)))).collect();
    let _held: Vec<_> =
        once.into_iter().map(|reply| reply.wait().map_err(|error| check(Some(error)))).collect();
    large.into_iter().for_each(|reply| check(reply.wait().err()));
    for (scan, watch, get) in paused {
        check(scan.wait().and_then(|rows| rows.into_blocking().try_for_each(|row| row.map(drop))).err());
        check(watch.wait().err());
        check(get.wait().err());
    }
    assert_eq!(table().count(Scan::all()).wait(), Ok(u64::from(rows) + 1));
    assert_eq!(server.child.try_wait().unwrap(), None);
}

#[test]
fn connections_leave_descriptors_for_the_store() {
    let cli = Cli::on_directory();
    let server = Running::start(limited(&cli, "-n 256", &["serve", "--writable", "--listen", "0"]));
    let address = server.event()["address"].as_str().unwrap().to_owned();
    let connect = || Client::connect_blocking(&address, &ClientOptions::default());
    let clients: Vec<_> = (0..256).map_while(|_| connect().ok()).collect();
    assert_eq!(connect().unwrap_err().to_string().contains("limit of 128 connections"), clients.len() == 128);
    all((0..200).map(|number| clients[127].table(&format!("t{number}")).unwrap().put("k", "v")));
}

#[test]
fn a_budget_with_no_unit_is_refused() {
    assert!(Cli::on_directory().refuses(&["serve", "--listen", "0", "--memory", "512"]).contains("512MiB"));
}
