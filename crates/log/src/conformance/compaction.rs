//! Cases on compaction and the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use super::case::{Case, Subject, batch, cases};
use super::{OwnedRecord, Tail};
use crate::{Batch, Reset, Settings, Step};

const HOUR_MS: i64 = 3_600_000;
/// In hours.
const YEAR: i64 = 365 * 24;

cases![
    compaction_keeps_the_last_record_of_each_key_as_one_batch if compaction_on_demand,
    a_passed_position_gets_the_rest_as_one_batch if compaction_on_demand,
    a_reader_that_missed_a_tombstone_is_reset if compaction_on_demand,
    kept_history_is_not_compacted if compaction_on_demand,
    a_changed_history_is_reported,
    every_handle_compacts_by_a_changed_history if compaction_on_demand,
    a_follower_inside_a_batch_outlasts_compaction if compaction_on_demand,
    timestamps_stand_still_for_a_small_step_back_and_follow_a_large_one if compaction_on_demand,
    a_write_under_a_clock_that_is_ahead_does_not_stop_compaction if compaction_on_demand,
    a_clock_that_is_briefly_behind_costs_no_history_or_tombstone if compaction_on_demand,
    a_tombstone_stamped_too_early_outlasts_the_record_before_it if compaction_on_demand,
    followers_agree_with_a_map_through_random_work if compaction_on_demand,
];

fn compaction_keeps_the_last_record_of_each_key_as_one_batch(subject: &Subject) {
    let (log, writer) = subject.log("t");
    for writes in ["a=1 b=1 c=1", "a=2 a=3", "b", "d=1"] {
        writer.append(&batch(writes)).unwrap();
        subject.step_clock(1);
    }
    let before = Tail::read(&*log, None).unwrap();
    log.compact().unwrap();
    let after = Tail::read(&*log, None).unwrap();
    assert_eq!((after.text().as_str(), after.commits.len()), ("c=1 a=3 b d=1", 1));
    assert!(after.records().all(|kept| before.records().any(|record| record == kept)));
    assert_eq!(after.position(), before.position());
    log.verify().unwrap();
}

fn a_passed_position_gets_the_rest_as_one_batch(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a=1 b=1 c=1")).unwrap();
    let mut live = Tail::read(&*log, None).unwrap();
    let position = live.position();
    for writes in ["a=2", "a=3 b", "d=1"] {
        writer.append(&batch(writes)).unwrap();
        log.compact().unwrap();
    }
    let resumed = Tail::read(&*log, Some(&position)).unwrap();
    assert_eq!((resumed.text().as_str(), resumed.commits.len(), resumed.resets.len()), ("a=3 b d=1", 1, 0));
    live.catch_up().unwrap();
    assert_eq!(
        (fold(live.records()), live.resets.len()),
        (fold(Tail::read(&*log, None).unwrap().records()), 0)
    );
}

fn a_reader_that_missed_a_tombstone_is_reset(subject: &Subject) {
    let (log, writer) = subject.log("t");
    writer.append(&batch("a=1 b=1")).unwrap();
    let before_tombstone = Tail::read(&*log, None).unwrap().position();
    writer.append(&batch("a")).unwrap();
    let after_tombstone = Tail::read(&*log, None).unwrap().position();
    writer.append(&batch("c=1")).unwrap();
    subject.step_clock(23);
    log.compact().unwrap();
    assert_eq!(Tail::read(&*log, Some(&before_tombstone)).unwrap().text(), "a c=1");
    subject.step_clock(2);
    log.compact().unwrap();
    let missed = Tail::read(&*log, Some(&before_tombstone)).unwrap();
    assert_eq!((missed.text().as_str(), &missed.resets[..]), ("b=1 c=1", &[Reset::MissedRecords][..]));
    let saw = Tail::read(&*log, Some(&after_tombstone)).unwrap();
    assert_eq!((saw.text().as_str(), saw.resets.len()), ("c=1", 0));
}

fn kept_history_is_not_compacted(subject: &Subject) {
    let keep_history = Some(Duration::from_secs(48 * 3600));
    let (log, writer) = subject.log_with("t", Settings { keep_history, ..Settings::default() });
    for writes in ["a=1", "a=2", "a=3", "a", "a=4"] {
        writer.append(&batch(writes)).unwrap();
        subject.step_clock(15);
    }
    log.compact().unwrap();
    let tail = Tail::read(&*log, None).unwrap();
    assert_eq!((tail.text().as_str(), tail.commits.len()), ("a=2 a=3 a a=4", 4));
}

fn a_changed_history_is_reported(subject: &Subject) {
    let (log, _) = subject.log("t");
    for history in [Some(Duration::from_secs(48 * 3600)), None] {
        log.set_history(history).unwrap();
        assert_eq!(log.settings().keep_history, history);
        assert_eq!(subject.store.open(log.name()).unwrap().settings().keep_history, history);
    }
}

fn every_handle_compacts_by_a_changed_history(subject: &Subject) {
    let (log, writer) = subject.log("t");
    for writes in ["a=1", "a=2", "a=3", "a=4"] {
        writer.append(&batch(writes)).unwrap();
        subject.step_clock(1);
    }
    for (minutes, left) in [(Some(300), "a=1 a=2 a=3 a=4"), (Some(150), "a=2 a=3 a=4"), (None, "a=4")] {
        let history = minutes.map(|minutes| Duration::from_secs(minutes * 60));
        subject.store.open(log.name()).unwrap().set_history(history).unwrap();
        log.compact().unwrap();
        assert_eq!(Tail::read(&*log, None).unwrap().text(), left);
    }
}

fn a_follower_inside_a_batch_outlasts_compaction(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let rows = |value| {
        let mut rows = Batch::new();
        (0..60).for_each(|key| _ = rows.put([key], vec![value; 100_000]));
        rows
    };
    writer.append(&rows(1)).unwrap();
    log.compact().unwrap();
    let mut tail = Tail::new(log.follow(None, None).unwrap());
    assert_eq!(tail.step().unwrap(), Step::More, "one poll gives a few MiB at most");
    writer.append(&rows(2)).unwrap();
    log.compact().unwrap();
    tail.catch_up().unwrap();
    assert!(
        tail.commits
            .iter()
            .all(|commit| commit.len() == 60 && commit.iter().all(|r| r.value == commit[0].value))
    );
    assert!(fold(tail.records()).values().all(|value| value[0] == 2));
}

fn timestamps_stand_still_for_a_small_step_back_and_follow_a_large_one(subject: &Subject) {
    let (log, writer) = subject.log("t");
    for step_ms in [0, -1000, -5 * HOUR_MS] {
        subject.step_clock_ms(step_ms);
        writer.append(&batch("a=1")).unwrap();
    }
    let stamps: Vec<_> = Tail::read(&*log, None).unwrap().records().map(|record| record.timestamp).collect();
    assert!(stamps[1] >= stamps[0] && stamps[2] < stamps[0] - 4 * HOUR_MS, "{stamps:?}");
}

fn a_write_under_a_clock_that_is_ahead_does_not_stop_compaction(subject: &Subject) {
    let keep_history = Some(Duration::from_secs(2 * 3600));
    let (log, writer) = subject.log_with("t", Settings { keep_history, ..Settings::default() });
    for (writes, hours) in [("a=1 b=1", YEAR), ("a=2 b", -YEAR), ("a=3", 0), ("a=4 c", 25), ("a=5", 1)] {
        writer.append(&batch(writes)).unwrap();
        subject.step_clock(hours);
    }
    log.compact().unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=4 a=5");
}

fn a_clock_that_is_briefly_behind_costs_no_history_or_tombstone(subject: &Subject) {
    for (name, hours, left) in [("t", Some(2), "a=1 a=2 b a=3 a=4 c a=5"), ("u", None, "b c a=5")] {
        let keep_history = hours.map(|hours| Duration::from_secs(hours * 3600));
        let (log, writer) = subject.log_with(name, Settings { keep_history, ..Settings::default() });
        writer.append(&batch("z=1 a=1")).unwrap();
        subject.step_clock(48);
        for writes in ["a=2 b", "a=3", "a=4 c", "a=5"] {
            let behind = if writes.contains(' ') { YEAR } else { 0 };
            subject.step_clock(-behind);
            writer.append(&batch(writes)).unwrap();
            log.compact().unwrap();
            subject.step_clock(behind);
            log.compact().unwrap();
        }
        assert_eq!(Tail::read(&*log, None).unwrap().text(), format!("z=1 {left}"));
    }
}

fn a_tombstone_stamped_too_early_outlasts_the_record_before_it(subject: &Subject) {
    let (log, writer) = subject.log("t");
    for (writes, hours) in [("a=1", -48), ("a", 48)] {
        writer.append(&batch(writes)).unwrap();
        subject.step_clock(hours);
    }
    for (hours, left) in [(0, "a"), (0, "a"), (23, "a"), (2, "")] {
        subject.step_clock(hours);
        log.compact().unwrap();
        assert_eq!(Tail::read(&*log, None).unwrap().text(), left);
    }
}

fn followers_agree_with_a_map_through_random_work(subject: &Subject) {
    let (log, writer) = subject.log("t");
    let mut random = fastrand::Rng::with_seed(7);
    let mut model = BTreeMap::new();
    let mut tails: Vec<_> = (0..4).map(|_| Tail::read(&*log, None).unwrap()).collect();
    for round in 0..300_u32 {
        let mut writes = Batch::new();
        for _ in 0..random.usize(1..4) {
            let key = vec![random.u8(..12)];
            if random.u8(..4) == 0 {
                writes.delete(&key);
                model.remove(&key);
            } else {
                writes.put(&key, round.to_be_bytes());
                model.insert(key, round.to_be_bytes().to_vec());
            }
        }
        writer.append(&writes).unwrap();
        let tail = &mut tails[random.usize(..4)];
        match random.u8(..12) {
            0 => log.compact().unwrap(),
            1 => subject.step_clock(20),
            2 => tail.follower = log.follow(Some(&tail.position()), None).unwrap(),
            3 => {
                tail.catch_up().unwrap();
                assert_eq!(fold(tail.records()), model);
            }
            _ => {}
        }
    }
}

fn fold<'a>(records: impl Iterator<Item = &'a OwnedRecord>) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let last: BTreeMap<_, _> = records.map(|record| (&record.key, &record.value)).collect();
    last.into_iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
}
