//! Cases on naming logs and following them.

use std::time::Duration;

use super::Tail;
use super::case::{Case, Subject, batch, cases};
use crate::{AppendError, Batch, Error, Position, Reset, Settings, Write, partition_of};

cases![
    reads_create_nothing,
    names_are_listed_in_order_and_taken_once,
    bad_names_are_refused,
    settings_are_kept,
    an_empty_log_is_caught_up,
    a_catch_up_covers_what_came_before_it,
    a_position_resumes_with_no_gap_or_repeat,
    a_position_past_the_end_resets,
    a_position_in_a_recreated_log_resets,
    a_dropped_log_ends_its_handles,
    an_append_wakes_a_follower,
    keys_go_to_their_partitions if partitions,
];

fn reads_create_nothing(subject: &Subject) {
    let name = subject.name("absent");
    assert!(matches!(subject.store.open(&name), Err(Error::NotFound { .. })));
    assert!(matches!(subject.store.remove(&name), Err(Error::NotFound { .. })));
    assert!(!subject.store.list().unwrap().contains(&name));
}

fn names_are_listed_in_order_and_taken_once(subject: &Subject) {
    let ((b, writer), (a, _)) = (subject.log("b"), subject.log("a"));
    let mut listed = subject.store.list().unwrap();
    listed.retain(|name| name.starts_with(&subject.prefix));
    assert_eq!(listed, [a.name(), b.name()]);
    assert!(matches!(subject.store.create(b.name(), &Settings::default()), Err(Error::AlreadyExists { .. })));
    writer.append(&batch("k=1")).unwrap();
    let again = subject.store.open_or_create(b.name(), &Settings::default()).unwrap();
    assert_eq!(Tail::read(&*again, None).unwrap().text(), "k=1");
    assert_eq!(Tail::read(&*a, None).unwrap().text(), "");
}

fn bad_names_are_refused(subject: &Subject) {
    for name in ["", ".", "..", "../up", "a/b", "a b", "é", &"n".repeat(250)] {
        let refused = |error| matches!(error, Some(Error::Invalid(_) | Error::TooLarge { .. }));
        assert!(refused(subject.store.create(name, &Settings::default()).err()), "{name:?}");
        assert!(refused(subject.store.open(name).err()), "{name:?}");
        assert!(refused(subject.store.remove(name).err()), "{name:?}");
    }
}

fn settings_are_kept(subject: &Subject) {
    let keep_history = Some(Duration::from_secs(7 * 86_400));
    let (log, _) =
        subject.log_with("t", Settings { partitions: Some(1), keep_history, ..Settings::default() });
    let settings = subject.store.open(log.name()).unwrap().settings();
    assert_eq!((settings.partitions, settings.keep_history), (Some(1), keep_history));
}

fn an_empty_log_is_caught_up(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let tail = Tail::read(&*log, None).unwrap();
    assert_eq!((tail.text().as_str(), tail.follower.lag()), ("", 0));
    log.verify().unwrap();
    writer.append(&batch("a=1")).unwrap();
    let resumed = Tail::read(&*log, Some(&tail.position())).unwrap();
    assert_eq!((resumed.text().as_str(), resumed.resets.len()), ("a=1", 0));
}

fn a_catch_up_covers_what_came_before_it(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let mut tail = Tail::read(&*log, None).unwrap();
    for count in 1..=10 {
        let receipt = writer.append(&batch("a=1")).unwrap();
        assert!(!tail.position().covers(&receipt.end));
        tail.catch_up().unwrap();
        assert_eq!(tail.records().count(), count);
        assert!(tail.position().covers(&receipt.end));
    }
}

fn a_position_resumes_with_no_gap_or_repeat(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let writes = ["a=1 b=2", "a", "c=3 a=4"];
    let mut positions = Vec::new();
    for writes in writes {
        writer.append(&batch(writes)).unwrap();
        positions.push(Tail::read(&*log, None).unwrap().position());
    }
    let log = subject.store.open(log.name()).unwrap();
    for (index, position) in positions.iter().enumerate() {
        let mut bytes = Vec::new();
        position.encode(&mut bytes);
        let position = Position::decode(&mut keyfold_wire::Reader::new(&bytes)).unwrap();
        let tail = Tail::read(&*log, Some(&position)).unwrap();
        assert_eq!((tail.text(), tail.resets.len()), (writes[index + 1..].join(" "), 0));
    }
}

fn a_position_past_the_end_resets(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a=1")).unwrap();
    let mut position = Tail::read(&*log, None).unwrap().position();
    position.set_offset(0, 1000);
    let tail = Tail::read(&*log, Some(&position)).unwrap();
    assert_eq!((tail.text().as_str(), &tail.resets[..]), ("a=1", &[Reset::OtherHistory][..]));
}

fn a_position_in_a_recreated_log_resets(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a=1")).unwrap();
    let position = Tail::read(&*log, None).unwrap().position();
    subject.store.remove(log.name()).unwrap();
    let (log, writer) = subject.log("t");
    writer.append(&batch("b=2")).unwrap();
    writer.append(&batch("c=3")).unwrap();
    let tail = Tail::read(&*log, Some(&position)).unwrap();
    assert_eq!((tail.text().as_str(), &tail.resets[..]), ("b=2 c=3", &[Reset::OtherHistory][..]));
}

fn a_dropped_log_ends_its_handles(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a=1")).unwrap();
    let mut tail = Tail::read(&*log, None).unwrap();
    subject.store.remove(log.name()).unwrap();
    assert!(matches!(subject.store.open(log.name()), Err(Error::NotFound { .. })));
    assert!(matches!(tail.run_until(|_, _| false), Err(Error::Dropped { .. })));
    let refusal = writer.append(&batch("b=2"));
    assert!(matches!(refusal, Err(AppendError::Refused(Error::Dropped { .. }))), "{refusal:?}");
    let (successor, _) = subject.log("t");
    assert!(writer.append(&batch("c=3")).is_err());
    assert_eq!(Tail::read(&*successor, None).unwrap().text(), "");
}

fn an_append_wakes_a_follower(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let mut tail = Tail::read(&*subject.store.open(log.name()).unwrap(), None).unwrap();
    let wake_ups = tail.wake_ups().unwrap();
    for count in 1..=5 {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(5));
                writer.append(&batch("a=1")).unwrap()
            });
            tail.sleep_until(&wake_ups, |tail| tail.records().count() == count).unwrap();
        });
    }
}

fn keys_go_to_their_partitions(subject: &Subject) {
    let (log, writer) = subject.log_with("t", Settings { partitions: Some(6), ..Settings::default() });
    assert_eq!(log.settings().partitions, Some(6));
    let mut writes = batch("apple=1 plum=2 fig=3 lime=4");
    writes.push(Write { key: b"placed", value: Some(b"5"), partition: Some(5), ..Write::default() });
    let receipt = writer.append(&writes).unwrap();
    let tail = Tail::read(&*log, None).unwrap();
    assert!(tail.position().covers(&receipt.end));
    assert_eq!(tail.records().count(), 5);
    for record in tail.records() {
        assert_eq!(record.partition, if record.key == b"placed" { 5 } else { partition_of(&record.key, 6) });
    }
    let mut one = Tail::new(log.follow(None, Some(&[1])).unwrap());
    one.catch_up().unwrap();
    assert_eq!(one.text(), "apple=1 plum=2");
    let mut astray = Batch::new();
    astray.push(Write { key: b"k", partition: Some(6), ..Write::default() });
    assert!(matches!(writer.append(&astray), Err(AppendError::Refused(_))));
}
