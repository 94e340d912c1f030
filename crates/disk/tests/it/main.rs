//! The embedded log, through its public interface.

mod abandoned;
mod busy_handles;
mod compaction;
mod compression;
mod copies;
mod crashes;
mod damage;
#[cfg(target_os = "linux")]
mod descriptors;
mod failures;
mod folders;
mod journals;
mod kills;
mod positions;
mod queues;
mod sharing;
mod support;
mod transactions;
mod versions;
mod waits;

use std::sync::Arc;

use keyfold_disk::{DiskStore, Options};
use keyfold_log::conformance;

#[test]
fn the_log_on_disk_conforms() {
    let dir = support::scratch();
    conformance::run(&|clock| {
        Arc::new(DiskStore::open_with(dir.path(), Options { clock, ..Options::default() }).unwrap())
    });
}
