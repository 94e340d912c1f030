//! Cases on appends and transactions.

use std::time::Duration;

use keyfold_runtime::CancelToken;

use super::Tail;
use super::case::{Case, Subject, batch, cases};
use crate::{AppendError, Batch, Error, Headers, MAX_KEY_LEN, Step, Write};

cases![
    an_append_that_is_not_admitted_writes_nothing,
    records_come_back_as_written,
    a_tombstone_is_not_an_empty_value,
    an_empty_batch_writes_nothing,
    a_key_past_the_limit_refuses_its_whole_batch,
    threads_keep_their_order,
    several_batches_go_in_one_call,
    a_transaction_shows_nothing_until_it_commits,
    a_dropped_transaction_writes_nothing,
    a_condition_holds_until_its_append,
    a_wait_for_a_transaction_can_be_given_up if conditional_appends,
    no_commit_falls_inside_a_batch if atomic_batches,
];

fn records_come_back_as_written(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let mut headers = Vec::new();
    Headers::pack(&mut headers, "cause", b"expired");
    Headers::pack(&mut headers, "empty", b"");
    let (bytes, long_key): (Vec<u8>, _) = ((0..=255).collect(), vec![b'k'; MAX_KEY_LEN]);
    let mut writes = Batch::new();
    writes.put(&bytes, &bytes).put(&long_key, "v").put("", "empty key");
    writes.push(Write { key: b"h", value: None, headers: Headers(&headers), partition: Some(0) });
    let before = subject.store.clock().now_ms();
    writer.append(&writes).unwrap();
    let written_within = before..=subject.store.clock().now_ms();
    let tail = Tail::read(&*log, None).unwrap();
    assert_eq!(tail.records().count(), writes.len());
    for (record, write) in tail.records().zip(writes.iter()) {
        assert_eq!((&record.key[..], record.value.as_deref()), (write.key, write.value));
        assert_eq!(record.headers, write.headers.0);
        assert!(written_within.contains(&record.timestamp));
    }
    log.verify().unwrap();
}

fn a_tombstone_is_not_an_empty_value(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a= b")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a= b");
}

fn an_empty_batch_writes_nothing(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a=1")).unwrap();
    let plain = writer.append(&Batch::new()).unwrap();
    let transactional = subject.transactional_writer(&*log).begin().unwrap().commit().unwrap();
    let tail = Tail::read(&*log, None).unwrap();
    assert_eq!(tail.text(), "a=1");
    assert!(tail.position().covers(&plain.end) && tail.position().covers(&transactional.end));
}

fn a_key_past_the_limit_refuses_its_whole_batch(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let refusal = writer.append(batch("a=1").put(vec![0; MAX_KEY_LEN + 1], ""));
    assert!(matches!(refusal, Err(AppendError::Refused(Error::TooLarge { .. }))));
    writer.append(&batch("b=2")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "b=2");
}

fn several_batches_go_in_one_call(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let receipt = writer.append_each(&[&batch("a=1 b=1"), &batch("a=2"), &batch("")]).unwrap();
    let mut tail = Tail::new(log.follow(None, None).unwrap());
    tail.run_until(|tail, _| tail.position().covers(&receipt.end)).unwrap();
    assert_eq!(tail.text(), "a=1 b=1 a=2");
    assert!(tail.commits.len() == 2 || !subject.store.abilities().atomic_batches);
}

fn threads_keep_their_order(subject: &Subject) {
    let (log, writer) = subject.log("t");
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let writer = &writer;
            scope.spawn(move || {
                let ends: Vec<_> = (0..25)
                    .map(|index| writer.append(Batch::new().put([thread], [index])).unwrap().end.offset(0))
                    .collect();
                assert!(ends.is_sorted_by(|a, b| a < b));
            });
        }
    });
    let tail = Tail::read(&*log, None).unwrap();
    for thread in 0..4 {
        let values =
            tail.records().filter(|record| record.key == [thread]).flat_map(|record| record.value.clone());
        assert_eq!(values.flatten().collect::<Vec<_>>(), Vec::from_iter(0..25));
    }
}

fn a_transaction_shows_nothing_until_it_commits(subject: &Subject) {
    let (log, _) = subject.log("t");
    let writer = subject.transactional_writer(&*log);
    let mut tail = Tail::read(&*log, None).unwrap();
    let mut transaction = writer.begin().unwrap();
    for part in ["a=1", "", "b=2 a"] {
        transaction.write(&batch(part)).unwrap();
        tail.run_until(|_, step| *step == Step::Idle).unwrap();
        assert_eq!(tail.text(), "");
    }
    let receipt = transaction.commit().unwrap();
    tail.catch_up().unwrap();
    assert_eq!(tail.text(), "a=1 b=2 a");
    assert!(tail.position().covers(&receipt.end));
}

fn a_dropped_transaction_writes_nothing(subject: &Subject) {
    let (log, plain) = subject.log("t");
    let writer = subject.transactional_writer(&*log);
    let mut transaction = writer.begin().unwrap();
    for _ in 0..8 {
        transaction.write(Batch::new().put("lost", vec![7; 400_000])).unwrap();
    }
    drop(transaction);
    plain.append(&batch("a=1")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=1");
    log.verify().unwrap();
}

fn a_condition_holds_until_its_append(subject: &Subject) {
    let (log, _) = subject.log("t");
    let writer = subject.transactional_writer(&*log);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut tail = Tail::read(&*log, None).unwrap();
                for _ in 0..5 {
                    let mut transaction = writer.begin().unwrap();
                    tail.catch_up().unwrap();
                    transaction.write(Batch::new().put("counter", [tail.records().count() as u8])).unwrap();
                    transaction.commit().unwrap();
                }
            });
        }
    });
    let tail = Tail::read(&*log, None).unwrap();
    let counts: Vec<_> = tail.records().flat_map(|record| record.value.clone()).flatten().collect();
    assert_eq!(counts, Vec::from_iter(0..15));
}

fn a_wait_for_a_transaction_can_be_given_up(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let mut transaction = writer.begin().unwrap();
    transaction.write(&batch("a=1")).unwrap();
    let briefly = || CancelToken::new().timeout(Duration::from_millis(5));
    for writes in ["lost=1", ""] {
        let refusal = briefly().run(|| writer.append(&batch(writes))).unwrap_err();
        assert!(matches!(refusal, AppendError::Refused(Error::Interrupted(_))), "{refusal}");
        assert!(refusal.to_string().contains(log.name()), "{refusal}");
    }
    assert!(matches!(briefly().run(|| writer.begin().err()), Some(Error::Interrupted(_))));
    CancelToken::new().timeout(Duration::ZERO).run(|| transaction.commit()).unwrap();
    writer.append(&batch("b=2")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=1 b=2");
}

fn no_commit_falls_inside_a_batch(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let mut tail = Tail::new(log.follow(None, None).unwrap());
    let mut large = Batch::new();
    for key in 0..3000_u32 {
        large.put(key.to_be_bytes(), [1; 1000]);
    }
    writer.append(&batch("a=1")).unwrap();
    writer.append(&large).unwrap();
    tail.catch_up().unwrap();
    let mut transaction = writer.begin().unwrap();
    transaction.write(&large).unwrap();
    transaction.write(&batch("b=2")).unwrap();
    transaction.commit().unwrap();
    tail.catch_up().unwrap();
    assert_eq!(tail.commits.iter().map(Vec::len).collect::<Vec<_>>(), [1, 3000, 3001]);
}

fn an_append_that_is_not_admitted_writes_nothing(subject: &Subject) {
    let (log, writer) = subject.log("t");
    assert_eq!(writer.append_if(&[&batch("a=1")], &mut || false).unwrap(), None);
    let receipt = writer.append_if(&[&batch("b=1"), &batch("c=1")], &mut || true).unwrap().unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "b=1 c=1");
    assert_eq!(receipt.end.log_id, log.id().unwrap());
}
