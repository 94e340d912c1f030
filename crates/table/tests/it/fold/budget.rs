//! Tables that share one memory budget.

use keyfold_log::{Batch, Settings};
use keyfold_runtime::{Budget, Share};
use keyfold_table::{ErrorKind, Event, LiveTable, Scan, Subscription, TableOptions, WatchOptions};

use super::{World, caught_up, rows, wait_until};

fn open(world: &World, budget: &Budget) -> LiveTable {
    world.open_with(TableOptions { budget: budget.clone(), ..TableOptions::default() }).unwrap()
}

fn drain(events: &mut Subscription) -> Vec<Event> {
    std::iter::from_fn(|| events.try_recv().unwrap()).collect()
}

#[test]
fn the_memtables_of_many_tables_stay_near_their_share() {
    let budget = Budget::new(64 << 20);
    let worlds: Vec<_> = (0..12).map(|_| World::new(&Settings::default())).collect();
    let tables: Vec<_> = worlds.iter().map(|world| open(world, &budget)).collect();
    for (round, table) in (0..30).flat_map(|round| tables.iter().map(move |table| (round, table))) {
        let mut batch = Batch::new();
        (0..25).for_each(|number| _ = batch.put(format!("{round}/{number}"), [1; 4000]));
        table.write(&batch, &[]).unwrap();
        assert!(budget.used(Share::Writes) < 2 * budget.limit(Share::Writes));
    }
    assert!(budget.used(Share::Writes) > 0);
    wait_until(|| !budget.is_exceeded(Share::Writes));
    assert!(tables.iter().all(|table| caught_up(table).len() == 750));
    drop(tables);
    wait_until(|| Share::ALL.map(|share| budget.used(share)) == [0; Share::ALL.len()]);
}

#[test]
fn a_quiet_table_makes_room_for_a_busy_one() {
    let budget = Budget::new(40 << 20);
    let worlds = [(); 2].map(|()| World::new(&Settings::default()));
    let [quiet, busy] = worlds.each_ref().map(|world| open(world, &budget));
    quiet.write(&rows(800, 4000, 1), &[]).unwrap();
    busy.write(&rows(250, 4000, 1), &[]).unwrap();
    wait_until(|| budget.used(Share::Writes) < 2 << 20);
    assert!(!worlds[0].checkpoint_files().is_empty() && worlds[1].checkpoint_files().is_empty());
}

#[test]
fn what_only_paused_scans_keep_counts_until_they_are_dropped() {
    let (world, budget) = (World::new(&Settings::default()), Budget::new(1 << 30));
    let (table, mut scans) = (open(&world, &budget), Vec::new());
    table.write(&rows(2000, 40, 0), &[]).unwrap();
    for round in 1..=5 {
        let before = budget.used(Share::Readers);
        scans.extend([(); 3].map(|()| table.snapshot().unwrap().scan(&Scan::all())));
        assert_eq!(budget.used(Share::Readers), before);
        table.write(&rows(2000, 40, round), &[]).unwrap();
        assert!((80_000..200_000).contains(&(budget.used(Share::Readers) - before)));
    }
    scans.extend([(); 3].map(|()| table.snapshot().unwrap().scan(&Scan::all())));
    table.compact().unwrap();
    while !scans.is_empty() {
        let before = budget.used(Share::Readers);
        scans.drain(..3);
        assert!(budget.used(Share::Readers) + 80_000 < before);
    }
    assert_eq!(budget.used(Share::Readers), 0);
}

#[test]
fn shared_changes_count_once_and_only_subscribers_that_lag_lose_them() {
    let (world, budget) = (World::new(&Settings::default()), Budget::new(16 << 20));
    let table = open(&world, &budget);
    let watch = || table.watch(&WatchOptions::default().changes_only()).unwrap();
    let (mut quick, mut slow): (_, Vec<_>) = (watch(), (0..20).map(|_| watch()).collect());
    slow.iter_mut().chain([&mut quick]).for_each(|events| assert_eq!(drain(events).len(), 1));
    let mut write = |round: u8| {
        table.write(&rows(1, 50_000, round), &[]).unwrap();
        let events = drain(&mut quick);
        assert!(events.len() >= 2 && !events.contains(&Event::Reset));
    };
    (0..10).for_each(&mut write);
    assert!((900_000..1_500_000).contains(&budget.used(Share::Readers)));
    (10..60).for_each(&mut write);
    wait_until(|| !budget.is_exceeded(Share::Readers));
    write(60);
    assert!(slow.iter_mut().all(|events| drain(events)[0] == Event::Reset));
}

#[test]
fn subscribers_that_pause_in_their_snapshots_lose_the_oldest_first() {
    let (world, budget) = (World::new(&Settings::default()), Budget::new(64 << 20));
    let (table, mut paused) = (open(&world, &budget), Vec::new());
    let one_row = WatchOptions::from(keyfold_rows::Filter::all().key("quiet").unwrap());
    // Leaves room for two or three old versions.
    let _taken = budget.reserve(Share::Readers, budget.limit(Share::Readers) - 400_000, "the test").unwrap();
    for round in 0..8 {
        table.write(&rows(2000, 40, round), &[]).unwrap();
        paused.push(table.watch(&one_row).unwrap());
    }
    wait_until(|| !budget.is_exceeded(Share::Readers));
    let were_reset: Vec<_> = paused.iter_mut().map(|events| drain(events)[0] == Event::Reset).collect();
    assert!(were_reset[0] && !were_reset[6] && !were_reset[7], "{were_reset:?}");
}

#[test]
fn a_history_that_does_not_fit_is_refused_by_name() {
    let (world, budget) = (World::new(&Settings::default()), Budget::new(4 << 20));
    let table = open(&world, &budget);
    (0..30).for_each(|round| drop(table.write(&rows(1, 50_000, round), &[]).unwrap()));
    let error = table.history(b"000000").unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("history"), "{error}");
}
