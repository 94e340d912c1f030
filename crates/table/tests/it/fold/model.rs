//! Several tables that share a log and a checkpoint folder, against a plain map.

use keyfold_log::{Batch, Settings};
use keyfold_table::{Scan, TableOptions};
use quickcheck::{Gen, QuickCheck};

use super::{Contents, World, caught_up, contents};

fn agrees_with_a_map(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let world = World::new(&Settings::default());
    // So little memory that nearly every batch starts a checkpoint or a spill.
    let open = || world.open_with(TableOptions { memory: 8 << 10, ..TableOptions::default() }).unwrap();
    let mut tables = [open(), open(), open()];
    let (mut model, mut held) = (Contents::new(), Vec::new());
    for step in 0..120 {
        let table = &mut tables[random.usize(..3)];
        match random.u8(..20) {
            0 => *table = open(),
            1 => table.compact().unwrap(),
            2 => drop(world.pass(random.i64(..=0).rem_euclid(200_000_000))),
            3..=6 => {
                assert_eq!(caught_up(table), model);
                held.push((table.snapshot().unwrap(), model.clone()));
            }
            _ => {
                let mut batch = Batch::new();
                for _ in 0..random.usize(1..60) {
                    let key = format!("k{}", random.u32(..400)).into_bytes();
                    if random.u8(..3) == 0 {
                        batch.delete(&key);
                        model.remove(&key);
                    } else {
                        let value = step.to_string().repeat(random.usize(..60)).into_bytes();
                        batch.put(&key, &value);
                        model.insert(key, value);
                    }
                }
                table.write(&batch, &[]).unwrap();
                let snapshot = table.snapshot().unwrap();
                for key in batch.iter().map(|write| write.key) {
                    assert_eq!(
                        snapshot.get(key).unwrap().map(|row| row.value).as_deref(),
                        model.get(key).map(Vec::as_slice)
                    );
                }
            }
        }
    }
    drop(tables);
    assert_eq!(caught_up(&open()), model);
    for (snapshot, model) in held {
        assert_eq!(contents(&snapshot).unwrap(), model);
        let last = snapshot.scan(&Scan::all().before("k3").reversed().at_most(5)).map(|row| row.unwrap().0);
        assert!(last.eq(model.range(..b"k3".to_vec()).rev().take(5).map(|(key, _)| key.clone())));
    }
}

#[test]
fn tables_that_share_checkpoints_agree_with_a_map() {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(20).quickcheck(agrees_with_a_map as fn(u64));
}
