//! Cases on transactions over several logs, and on reading their ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use keyfold_runtime::CancelToken;

use super::Tail;
use super::case::{Case, Subject, batch, cases};
use crate::{AppendError, Batch, Error, Log, LogSet, MAX_KEY_LEN, Receipt, Result, Span, Step};

cases![
    a_set_commits_a_batch_to_each_log if transactions,
    a_set_writes_nothing_unless_it_commits if transactions,
    a_set_shuts_out_other_appends if transactions,
    sets_that_overlap_check_and_write_atomically if transactions,
    a_set_does_not_outlive_its_role if transactions,
    a_set_refuses_a_repeated_or_dropped_log if transactions,
    a_follower_learns_the_spans_of_a_set if consistent_ends,
    the_ends_of_a_set_cut_no_transaction if consistent_ends,
    the_ends_of_a_set_respect_the_order_of_writes if consistent_ends,
    the_ends_of_a_set_wait_for_no_open_transaction if consistent_ends,
];

fn logs<const N: usize>(subject: &Subject) -> [Arc<dyn Log>; N] {
    std::array::from_fn(|log| subject.log(&format!("t{log}")).0)
}

/// Makes sets that may begin transactions, all under one role if they need one.
fn sets(subject: &Subject) -> impl Fn(&[&dyn Log]) -> Result<Arc<dyn LogSet>> {
    let fence = (!subject.store.abilities().conditional_appends).then(|| subject.acquire("sets"));
    move |logs| fence.as_ref().map_or_else(|| subject.store.log_set(logs), |fence| fence.log_set(logs))
}

fn commit(set: &dyn LogSet, batches: &[&str]) -> Vec<Receipt> {
    let mut transaction = set.begin().unwrap();
    batches.iter().enumerate().for_each(|(log, writes)| transaction.write(log, &batch(writes)).unwrap());
    transaction.commit().unwrap()
}

fn text(log: &dyn Log) -> String {
    Tail::read(log, None).unwrap().text()
}

fn a_set_commits_a_batch_to_each_log(subject: &Subject) {
    let [a, b, c] = logs(subject);
    let set = sets(subject)(&[&*c, &*a, &*b]).unwrap();
    let mut transaction = set.begin().unwrap();
    for (log, writes) in [(0, "x=1"), (1, "y=2 z"), (0, "w=3"), (2, "")] {
        transaction.write(log, &batch(writes)).unwrap();
    }
    let receipts = transaction.commit().unwrap();
    assert_eq!(receipts.len(), 3);
    for ((log, writes), receipt) in [(c, "x=1 w=3"), (a, "y=2 z"), (b, "")].iter().zip(&receipts) {
        let tail = Tail::read(&**log, None).unwrap();
        assert_eq!(tail.text(), *writes);
        assert!(tail.position().covers(&receipt.end));
        assert!(tail.records().all(|record| record.offset < receipt.end.offset(0)));
        assert!(tail.commits.len() <= 1 || !subject.store.abilities().atomic_batches);
    }
    assert_eq!(commit(&*set, &[]).len(), 3);
}

fn a_set_writes_nothing_unless_it_commits(subject: &Subject) {
    let [a, b] = logs(subject);
    let set = sets(subject)(&[&*a, &*b]).unwrap();
    let mut transaction = set.begin().unwrap();
    transaction.write(0, Batch::new().put("large", vec![0; 600_000])).unwrap();
    transaction.write(1, &batch("k=lost")).unwrap();
    let refusal = transaction.write(1, Batch::new().put(vec![0; MAX_KEY_LEN + 1], ""));
    assert!(matches!(refusal, Err(Error::TooLarge { .. })), "{refusal:?}");
    drop(transaction);
    commit(&*set, &["k=1", "k=2"]);
    assert_eq!([text(&*a), text(&*b)], ["k=1", "k=2"]);
}

fn a_set_shuts_out_other_appends(subject: &Subject) {
    let [a, b] = logs(subject);
    let fence = subject.acquire("role");
    let other = match subject.store.abilities().conditional_appends {
        true => b.writer().unwrap(),
        false => fence.writer(&*b).unwrap(),
    };
    let set = fence.log_set(&[&*a, &*b]).unwrap();
    let mut transaction = set.begin().unwrap();
    let append = || other.append(&batch("k=other"));
    let impatient = CancelToken::new().timeout(std::time::Duration::from_millis(100));
    let refusal = thread::scope(|scope| scope.spawn(|| impatient.run(append)).join().unwrap());
    assert!(matches!(refusal, Err(AppendError::Refused(Error::Interrupted(_)))), "{refusal:?}");
    transaction.write(0, &batch("k=1")).unwrap();
    transaction.commit().unwrap();
    append().unwrap();
    assert_eq!([text(&*a), text(&*b)], ["k=1", "k=other"]);
}

/// Each thread writes how many records it has found in its two logs, so a write that slipped in would repeat a count.
fn sets_that_overlap_check_and_write_atomically(subject: &Subject) {
    const ROUNDS: usize = 8;
    let (logs, new_set) = (logs::<3>(subject), sets(subject));
    thread::scope(|scope| {
        for pair in [[0, 1], [1, 2], [2, 0]] {
            let pair = pair.map(|log| &*logs[log]);
            let set = new_set(&pair).unwrap();
            scope.spawn(move || {
                let mut tails = pair.map(|log| Tail::read(log, None).unwrap());
                for _ in 0..ROUNDS {
                    let mut transaction = set.begin().unwrap();
                    tails.iter_mut().for_each(|tail| tail.catch_up().unwrap());
                    for (log, tail) in tails.iter().enumerate() {
                        transaction.write(log, &batch(&format!("{}=", tail.records().count()))).unwrap();
                    }
                    transaction.commit().unwrap();
                }
            });
        }
    });
    let counts: Vec<_> = (0..2 * ROUNDS).map(|count| format!("{count}=")).collect();
    logs.iter().for_each(|log| assert_eq!(text(&**log), counts.join(" ")));
}

fn a_set_does_not_outlive_its_role(subject: &Subject) {
    let [a, b] = logs(subject);
    let old = subject.acquire("role").log_set(&[&*a, &*b]).unwrap();
    commit(&*old, &["k=old", "k=old"]);
    let mut transaction = old.begin().unwrap();
    (0..2).for_each(|log| transaction.write(log, &batch("k=late")).unwrap());
    let new = subject.acquire("role");
    match transaction.commit() {
        Err(AppendError::Refused(Error::Fenced { .. })) => {}
        Err(AppendError::Unknown(Error::Fenced { .. })) if !subject.store.abilities().atomic_batches => {}
        other => panic!("{other:?}"),
    }
    commit(&*new.log_set(&[&*a, &*b]).unwrap(), &["k=new", "k=new"]);
    assert_eq!([text(&*a), text(&*b)], ["k=old k=new"; 2]);
}

fn a_set_refuses_a_repeated_or_dropped_log(subject: &Subject) {
    let ([a, b], new_set) = (logs(subject), sets(subject));
    assert!(matches!(new_set(&[&*a, &*b, &*a]), Err(Error::Invalid(_))));
    let set = new_set(&[&*a, &*b]).unwrap();
    subject.store.remove(b.name()).unwrap();
    let (successor, _) = subject.log("t1");
    assert!(matches!(new_set(&[&*a, &*b]), Err(Error::Dropped { .. })));
    let refusal = set.begin().map_err(AppendError::from).and_then(|mut transaction| {
        (0..2).try_for_each(|log| transaction.write(log, &batch("k=1")))?;
        transaction.commit()
    });
    assert!(matches!(refusal, Err(AppendError::Refused(Error::Dropped { .. }))), "{refusal:?}");
    assert_eq!([text(&*a), text(&*successor)], ["", ""]);
}

fn a_follower_learns_the_spans_of_a_set(subject: &Subject) {
    let [a, b, c] = logs(subject);
    let set = subject.store.log_set(&[&*a, &*b, &*c]).unwrap();
    b.writer().unwrap().append(&batch("plain=1")).unwrap();
    let ends = commit(&*set, &["x=1 y=2", "z=3"]);
    commit(&*set, &["", "alone=1"]);
    let span = |log: usize, offsets| Span { log_id: ends[log].end.log_id, partition: 0, offsets };
    let both = vec![span(0, 0..2), span(1, 1..2)];
    for (log, expected) in [(a, vec![both.clone()]), (b, vec![vec![], both, vec![]])] {
        let (mut tail, mut seen) = (Tail::new(log.follow(None, None).unwrap()), Vec::new());
        let note = |tail: &Tail, step: &Step| {
            if *step == Step::Commit {
                seen.push(tail.follower.transaction().to_vec());
            }
            *step == Step::CaughtUp
        };
        tail.run_until(note).unwrap();
        seen.iter_mut().for_each(|spans| spans.sort_by_key(|span| span.offsets.start));
        assert_eq!(seen, expected);
    }
}

/// Gives `check` the end offsets of `logs` again and again, while `write` never rests.
fn check_ends(subject: &Subject, logs: [&dyn Log; 2], write: impl Fn() + Sync, check: impl Fn([u64; 2])) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (set, is_over) = (subject.store.log_set(&logs).unwrap(), AtomicBool::new(false));
    let mut tails = logs.map(|log| Tail::read(log, None).unwrap());
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        let writer = scope.spawn(|| {
            while !is_over.load(Ordering::SeqCst) {
                write();
            }
        });
        let mut readings = 0;
        while !writer.is_finished() && (readings < 200 || tails[0].position().offset(0) < 200) {
            let ends = set.ends().unwrap();
            check([ends[0].offset(0), ends[1].offset(0)]);
            for (tail, end) in tails.iter_mut().zip(&ends) {
                assert!(end.covers(&tail.position()), "a follower was ahead of the end");
                tail.catch_up().unwrap();
                assert!(tail.position().covers(end), "a catch-up fell short of the end");
            }
            readings += 1;
        }
    });
}

fn the_ends_of_a_set_cut_no_transaction(subject: &Subject) {
    let [a, b, c] = logs(subject);
    let set = subject.store.log_set(&[&*a, &*b, &*c]).unwrap();
    let write = || drop(commit(&*set, &["k=1", "k=1", "k=1 l=2"]));
    check_ends(subject, [&*a, &*c], write, |[a, c]| assert_eq!(2 * a, c));
}

fn the_ends_of_a_set_respect_the_order_of_writes(subject: &Subject) {
    let [a, b] = logs(subject);
    let writers = [a.writer().unwrap(), b.writer().unwrap()];
    let write = || writers.iter().for_each(|writer| drop(writer.append(&batch("k=1")).unwrap()));
    check_ends(subject, [&*a, &*b], write, |[a, b]| assert!(a == b || a == b + 1, "{a} and {b}"));
}

fn the_ends_of_a_set_wait_for_no_open_transaction(subject: &Subject) {
    let [a, b] = logs(subject);
    let set = subject.store.log_set(&[&*a, &*b]).unwrap();
    commit(&*set, &["k=1", "k=1 l=2"]);
    let mut transaction = set.begin().unwrap();
    (0..2).for_each(|log| transaction.write(log, &batch("k=open")).unwrap());
    let offsets: Vec<_> = set.ends().unwrap().iter().map(|end| end.offset(0)).collect();
    assert_eq!(offsets, [1, 2]);
}
