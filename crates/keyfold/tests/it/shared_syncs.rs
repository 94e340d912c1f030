//! Conditional writes and transactions from many threads share syncs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{io, thread};

use keyfold::log::{Files, Interceptor, Operation};
use keyfold::{OpenOptions, Store};

const THREADS: usize = 32;
const ROUNDS: usize = 8;

/// Counts syncs, and makes each slow enough for the other threads to arrive meanwhile.
#[derive(Default)]
struct SlowSyncs(AtomicUsize);

impl Interceptor for SlowSyncs {
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
        if matches!(operation, Operation::Sync(_) | Operation::SyncPath(_)) {
            self.0.fetch_add(1, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(20));
        }
        operation.perform()
    }
}

/// `increment` adds one to a key of the table `a`. Alone, each call would take a sync.
fn assert_shares_syncs(increment: impl Fn(&Store, &str) + Sync) {
    let (folder, syncs, mut options) =
        (crate::scratch(), Arc::<SlowSyncs>::default(), OpenOptions::default());
    options.disk.files = Files::intercepted(syncs.clone());
    let check = |store: &Store, way: &str| {
        increment(store, "first");
        let before = syncs.0.load(Ordering::SeqCst);
        thread::scope(|scope| {
            for key in (0..THREADS).map(|thread| format!("{way}/{thread}")) {
                let increment = &increment;
                scope.spawn(move || {
                    (0..ROUNDS).for_each(|_| increment(store, &key));
                    assert_eq!(store.table("a").unwrap().typed().get(&key), Ok(Some(ROUNDS)));
                });
            }
        });
        let (syncs, writes) = (syncs.0.load(Ordering::SeqCst) - before, THREADS * ROUNDS);
        println!("{way}: {syncs} syncs for {writes} writes");
        assert!((ROUNDS..=writes / 4).contains(&syncs));
    };
    let store = options.open(folder.path().join("store")).unwrap();
    check(&store, "local");
    #[cfg(feature = "net")]
    {
        let (_server, remote) = crate::served(store);
        check(&remote, "served");
    }
}

#[test]
fn updates_of_different_keys_share_syncs() {
    assert_shares_syncs(|store, key| {
        store.table("a").unwrap().typed().update(key, |old| Some(old.unwrap_or(0) + 1)).unwrap();
    });
}

#[test]
fn transactions_over_two_tables_share_syncs() {
    assert_shares_syncs(|store, key| {
        let increment = |tx: &mut keyfold::Transaction, table| {
            let count: u32 = tx.get_typed(table, key)?.unwrap_or(0);
            tx.put_typed(table, key, &(count + 1))
        };
        store.transaction(|tx| increment(tx, "a").and_then(|()| increment(tx, "b"))).unwrap();
    });
}
