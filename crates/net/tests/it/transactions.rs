//! What a server adds to transactions: guards, order, broken connections and memory.

use keyfold_log::Batch;
use keyfold_net::{Limits, ServerOptions};
use keyfold_store::Commit;
use keyfold_table::{Condition, ErrorKind, Scan};

use crate::harness::{Scene, connect, eventually, writable};

fn kind<T>(outcome: keyfold_table::Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

#[test]
fn async_transactions_on_many_tasks_lose_no_transfer() {
    let scene = Scene::new();
    let client = connect(&scene.server.url());
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let transfer = |client: keyfold_net::Client| async move {
        for _ in 0..20 {
            let transfer = client.transaction(async |tx| {
                let from: i64 = tx.get_typed("a", "k").await?.unwrap_or(0);
                let to = tx.scan("b", Scan::all()).await?.next().await?.map_or(0, |(_, value)| value.len());
                tx.put_typed("a", "k", &(from - 1))?;
                tx.put("b", "k", vec![b'.'; to + 1])
            });
            transfer.await.unwrap();
        }
    };
    runtime.block_on(async {
        for task in [(); 4].map(|()| tokio::spawn(transfer(client.clone()))) {
            task.await.unwrap();
        }
        let snapshot = client.snapshot(&["a", "b"]).await.unwrap();
        assert_eq!(snapshot.table("a").unwrap().get("k").await, Ok(Some("-80".into())));
        assert_eq!(snapshot.table("b").unwrap().get("k").await.unwrap().unwrap().len(), 80);
    });
}

#[test]
fn a_reader_may_take_snapshots_and_may_not_commit() {
    let scene = Scene::with(ServerOptions { writable: false, ..writable() });
    let store = connect(&scene.server.url()).store();
    assert_eq!(store.transaction(|tx| tx.get("t", "k").and(tx.get("u", "k"))), Ok(None));
    assert_eq!(kind(store.transaction(|tx| tx.put("t", "k", "1"))), Some(ErrorKind::Denied));
    assert_eq!(kind(store.commit(Commit::new().put("u", "k", vec![0; 1 << 20]))), Some(ErrorKind::Denied));
    assert_eq!(
        (scene.store.table_names().unwrap(), scene.table.count(Scan::all())),
        (vec!["t".into()], Ok(0))
    );
}

#[test]
fn no_transaction_reaches_the_stores_own_logs() {
    let scene = Scene::new();
    let (store, roles) = (connect(&scene.server.url()).store(), keyfold_log::COORDINATION_LOG);
    assert_eq!(
        kind(store.commit(Commit::new().put("T", "k", "1").put(roles, "k", "1"))),
        Some(ErrorKind::Invalid)
    );
    assert_eq!(kind(store.snapshot(&["T", roles])), Some(ErrorKind::Invalid));
    assert_eq!(scene.store.table_names().unwrap(), ["t"]);
}

#[test]
fn commits_keep_their_place_among_a_connections_requests() {
    let scene = Scene::new();
    let client = connect(&scene.server.url());
    let [t, u] = ["t", "u"].map(|name| client.table(name).unwrap());
    // Each step needs the row that the one before it deleted to be absent, and puts it back.
    let step = |other, key, next| {
        let mut commit = Commit::new();
        commit.require("t", Condition::absent(key)).put("t", key, "1").delete("t", next).put(other, "k", key);
        client.commit(&commit)
    };
    for _ in 0..100 {
        let filled =
            t.write(Batch::new().put("2", "1").put("3", "1").put("4", "1").put("5", "1").delete("1"));
        let steps = [step("u", "1", "2"), step("u", "2", "3"), step("v", "3", "4"), step("u", "4", "5")];
        let last = t.write_if(Batch::new().put("5", "1"), &[Condition::absent("5")]);
        let (dropped, snapshot) = (client.drop_table("v"), client.snapshot(&["u", "v"]));
        steps.into_iter().for_each(|step| drop(step.wait().unwrap()));
        filled.wait().and(last.wait()).and(dropped.wait()).unwrap();
        assert_eq!((u.get("k").wait(), snapshot.wait().unwrap().position("v")), (Ok(Some("4".into())), None));
    }
}

#[test]
fn a_commit_whose_answer_is_lost_is_of_unknown_outcome_and_is_not_repeated() {
    let scene = Scene::new();
    // The welcome gets through, and no more.
    scene.relay.ration(|| [u64::MAX, 12]);
    let mut runs = 0;
    let outcome = connect(&scene.relay.url()).store().transaction(|tx| {
        runs += 1;
        tx.put("t", "k", "1").and(tx.put("u", "k", "1"))
    });
    assert_eq!((kind(outcome), runs), (Some(ErrorKind::UnknownOutcome), 1));
    assert_eq!(
        scene.store.transaction(|tx| Ok([tx.get("t", "k")?, tx.get("u", "k")?])).unwrap(),
        [Some("1".into()), Some("1".into())]
    );
}

#[test]
fn a_snapshot_ends_with_its_connection_and_a_closure_starts_again() {
    let scene = Scene::new();
    scene.table.put("k", "1").unwrap();
    let store = connect(&scene.relay.url()).store();
    let (snapshot, mut runs) = (store.snapshot(&["t"]).unwrap(), 0);
    let outcome = store.transaction(|tx| {
        runs += 1;
        tx.get("t", "j")?;
        if runs == 1 {
            scene.reconnect();
            eventually(|| scene.server.stats().streams == 0);
        }
        tx.get("t", "k")
    });
    assert_eq!((outcome, runs), (Ok(Some("1".into())), 2));
    assert!(
        snapshot.table("t").unwrap().get("k").unwrap_err().to_string().contains("the snapshot has ended")
    );
}

#[test]
fn snapshots_are_limited_and_released() {
    let limits = Limits { streams_per_connection: 3, ..Limits::default() };
    let scene = Scene::with(ServerOptions { limits, ..writable() });
    let store = connect(&scene.server.url()).store();
    for _ in 0..2 {
        let _held = [(); 3].map(|()| store.snapshot(&["t"]).unwrap());
        assert_eq!(kind(store.snapshot(&["t"])), Some(ErrorKind::Limit));
    }
    eventually(|| scene.server.stats().streams == 0);
}

#[test]
fn a_large_commit_and_a_large_read_set_go_through() {
    let scene = Scene::new();
    let keys: Vec<_> = (0..5000).map(|key| format!("{key:0100}")).collect();
    let written = connect(&scene.server.url()).store().transaction(|tx| {
        tx.get_many("t", &keys).and(tx.get("u", "k"))?;
        keys.iter().try_for_each(|key| tx.put("u", key, key))
    });
    assert_eq!(written.and(scene.store.table("u").unwrap().count(Scan::all())), Ok(5000));
}

#[test]
fn a_connection_that_breaks_inside_a_scan_has_the_closure_start_again() {
    let scene = Scene::new();
    (0..100).for_each(|key| drop(scene.table.put([key], vec![0; 100_000]).unwrap()));
    let mut runs = 0;
    let counted = connect(&scene.relay.url()).store().transaction(|tx| {
        runs += 1;
        let mut rows = tx.scan("t", Scan::all())?;
        rows.next().transpose()?;
        if runs == 1 {
            scene.reconnect();
        }
        rows.try_fold(1, |count, row| row.map(|_| count + 1))
    });
    assert_eq!((counted, runs), (Ok(100), 2));
}

#[test]
fn an_idle_snapshot_is_ended() {
    let limits = Limits { idle_snapshot: std::time::Duration::ZERO, ..Limits::default() };
    let scene = Scene::with(ServerOptions { limits, ..writable() });
    let table = connect(&scene.server.url()).store().snapshot(&["t"]).unwrap().table("t").unwrap();
    eventually(|| kind(table.get("k")) == Some(ErrorKind::Limit));
}

#[test]
fn conditions_count_by_their_decoded_size() {
    let scene = Scene::new();
    let (client, conditions) = (connect(&scene.server.url()), vec![Condition::absent("j"); 1_300_000]);
    let commit = |count: usize| {
        let mut commit = Commit::new();
        conditions[..count].iter().for_each(|condition| _ = commit.require("t", condition.clone()));
        kind(client.commit(commit.put("t", "k", "1")).wait())
    };
    let table = client.table("t").unwrap();
    let write = |count: usize| kind(table.write_if(Batch::new().put("k", "1"), &conditions[..count]).wait());
    assert_eq!([commit(1_300_000), write(1_300_000)], [Some(ErrorKind::Limit); 2]);
    assert_eq!([commit(100_000), write(100_000)], [None; 2]);
}
