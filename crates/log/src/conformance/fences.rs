//! Cases on roles.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::Tail;
use super::case::{Case, Subject, batch, cases};
use crate::{AppendError, Error, Settings};

cases![
    a_new_holder_fences_the_old_in_every_log,
    other_roles_and_plain_writers_are_not_fenced,
    an_open_transaction_does_not_outlive_its_role,
    nothing_lands_after_a_takeover_returns,
    only_the_latest_holder_creates_a_log,
];

fn a_new_holder_fences_the_old_in_every_log(subject: &Subject) {
    let logs = [subject.log("a").0, subject.log("b").0];
    let old = subject.acquire("role");
    let writers = logs.each_ref().map(|log| old.writer(&**log).unwrap());
    for writer in &writers {
        writer.append(&batch("k=old")).unwrap();
    }
    let new = subject.acquire("role");
    assert_ne!(old.token(), new.token());
    assert!(new.token().producer_id >= 0 && new.token().epoch >= 0);
    for (log, writer) in logs.iter().zip(writers) {
        let refusal = writer.append(&batch("k=late"));
        assert!(matches!(refusal, Err(AppendError::Refused(Error::Fenced { .. }))), "{refusal:?}");
        new.writer(&**log).unwrap().append(&batch("k=new")).unwrap();
        assert_eq!(Tail::read(&**log, None).unwrap().text(), "k=old k=new");
    }
}

fn only_the_latest_holder_creates_a_log(subject: &Subject) {
    let (early, late, settings) = (subject.name("early"), subject.name("late"), Settings::default());
    let old = subject.acquire("role");
    let log = old.create(&early, &settings).unwrap();
    assert!(matches!(old.create(&early, &settings), Err(Error::AlreadyExists { .. })));
    old.writer(&*log).unwrap().append(&batch("k=old")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "k=old");
    let new = subject.acquire("role");
    for name in [&late, &early] {
        let refusal = old.create(name, &settings).map(drop);
        assert!(matches!(refusal, Err(Error::Fenced { .. })), "{refusal:?}");
    }
    assert!(matches!(subject.store.open(&late), Err(Error::NotFound { .. })));
    new.create(&late, &settings).unwrap();
}

fn other_roles_and_plain_writers_are_not_fenced(subject: &Subject) {
    let (log, plain) = subject.log("t");
    let other = subject.acquire("other").writer(&*log).unwrap();
    subject.acquire("role");
    subject.acquire("role");
    other.append(&batch("a=1")).unwrap();
    plain.append(&batch("b=2")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=1 b=2");
}

fn an_open_transaction_does_not_outlive_its_role(subject: &Subject) {
    let (log, _) = subject.log("t");
    let writer = subject.acquire("role").writer(&*log).unwrap();
    let mut transaction = writer.begin().unwrap();
    transaction.write(&batch("k=late")).unwrap();
    let new = subject.acquire("role");
    match transaction.commit() {
        Err(AppendError::Refused(Error::Fenced { .. })) => {}
        // Kafka gives the same answer to the retry of a commit that took effect.
        Err(AppendError::Unknown(Error::Fenced { .. })) if !subject.store.abilities().atomic_batches => {}
        other => panic!("{other:?}"),
    }
    new.writer(&*log).unwrap().append(&batch("k=new")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "k=new");
}

fn nothing_lands_after_a_takeover_returns(subject: &Subject) {
    let (log, _) = subject.log("t");
    let mut tail = Tail::read(&*log, None).unwrap();
    let acknowledged = AtomicUsize::new(0);
    for _ in 0..3 {
        let writer = subject.acquire("role").writer(&*log).unwrap();
        let before = acknowledged.load(Ordering::SeqCst);
        let at_takeover = std::thread::scope(|scope| {
            let deposed = scope.spawn(|| {
                while writer.append(&batch("k=1")).is_ok() {
                    acknowledged.fetch_add(1, Ordering::SeqCst);
                }
            });
            while acknowledged.load(Ordering::SeqCst) < before + 3 && !deposed.is_finished() {
                std::thread::sleep(Duration::from_millis(1));
            }
            subject.acquire("role");
            tail.catch_up().unwrap();
            tail.position().offset(0)
        });
        let seen = tail.records().count();
        tail.catch_up().unwrap();
        assert_eq!(tail.records().count(), seen, "a record landed past offset {at_takeover}");
        assert!(seen >= acknowledged.load(Ordering::SeqCst) && seen > before);
    }
}
