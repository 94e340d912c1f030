//! Processes move money between two tables, and some are killed. No snapshot may find any of it missing.

use std::ffi::OsStr;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use keyfold::{Commit, Result, Scan, Store};

use crate::{scratch, this_test};

const STORE: &str = "KEYFOLD_TEST_TRANSFERS_STORE";
const TABLES: [&str; 2] = ["checking", "savings"];
const ACCOUNTS: u32 = 8;
const OPENING_BALANCE: u32 = 50;
const KILLS: usize = 12;
const PATIENCE: Duration = Duration::from_secs(120);

/// It never overdraws, so a balance that is not a `u32` shows that a check went unheeded.
fn transfer(store: &Store) -> Result<()> {
    let (side, amount) = (fastrand::usize(..2), fastrand::u32(1..40));
    let [from, to] = [side, 1 - side].map(|side| (TABLES[side], fastrand::u32(..ACCOUNTS).to_string()));
    store.transaction(|tx| {
        let source: i64 = tx.get_typed(from.0, &from.1)?.unwrap();
        if source >= amount.into() {
            let target: u32 = tx.get_typed(to.0, &to.1)?.unwrap();
            tx.put_typed(from.0, &from.1, &(source - i64::from(amount)))?;
            tx.put_typed(to.0, &to.1, &(target + amount))?;
        }
        Ok(())
    })
}

/// Checks the total in a new snapshot, and gives how many transfers that holds.
fn audit(store: &Store) -> u64 {
    let snapshot = store.snapshot(&TABLES).unwrap();
    let sum = |name| {
        let rows = snapshot.table(name).unwrap().typed::<u32>().scan(Scan::all()).unwrap();
        rows.map(|row| row.unwrap().1).sum::<u32>()
    };
    assert_eq!(sum(TABLES[0]) + sum(TABLES[1]), 2 * ACCOUNTS * OPENING_BALANCE);
    let [checking, savings] = TABLES.map(|name| snapshot.position(name).unwrap().offset(0));
    assert_eq!(checking, savings);
    checking - u64::from(ACCOUNTS)
}

/// A process that transfers until it is killed, or its parent has gone.
struct Teller(Child);

impl Teller {
    fn start(address: &OsStr) -> Self {
        Self(this_test().env(STORE, address).stdin(Stdio::piped()).spawn().unwrap())
    }

    fn work_if_child() {
        let Some(address) = std::env::var_os(STORE) else { return };
        let store = keyfold::open(address).unwrap();
        for store in [store.clone(), store] {
            std::thread::spawn(move || {
                let failure = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    std::iter::repeat_with(|| transfer(&store)).find(Result::is_err)
                }));
                eprintln!("a transfer failed: {failure:?}");
                std::process::exit(1);
            });
        }
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(0);
    }
}

impl Drop for Teller {
    fn drop(&mut self) {
        let had_ended = self.0.try_wait().unwrap();
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
        assert!(had_ended.is_none() || std::thread::panicking(), "a process failed");
    }
}

fn audit_while_tellers_are_killed(address: &OsStr) {
    let (store, mut opening) = (keyfold::open(address).unwrap(), Commit::new());
    for table in TABLES {
        (0..ACCOUNTS)
            .for_each(|account| _ = opening.put(table, account.to_string(), OPENING_BALANCE.to_string()));
    }
    store.commit(&opening).unwrap();
    let (mut tellers, mut seen, start) = ([(); 3].map(|()| Teller::start(address)), 0, Instant::now());
    for kill in 0..KILLS {
        let enough = seen + 40;
        while seen < enough {
            let now = audit(&store);
            assert!(now >= seen && start.elapsed() < PATIENCE, "{now} transfers after {seen}");
            seen = now;
        }
        tellers[kill % 3] = Teller::start(address);
    }
    drop(tellers);
    assert!(audit(&keyfold::open(address).unwrap()) >= seen);
}

#[test]
fn transfers_from_processes_that_are_killed_never_change_the_total() {
    Teller::work_if_child();
    audit_while_tellers_are_killed(scratch().path().join("store").as_os_str());
}

#[cfg(feature = "net")]
#[test]
fn transfers_through_a_server_from_clients_that_are_killed_never_change_the_total() {
    Teller::work_if_child();
    let folder = scratch();
    let (server, _) = crate::served(keyfold::open(folder.path().join("store")).unwrap());
    audit_while_tellers_are_killed(server.url().as_ref());
}
