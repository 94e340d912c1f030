//! Reads the heap of a process that allocates and frees on other threads.

use std::time::Duration;

use keyfold_benches::heap_bytes;

pub const MIB: f64 = (1 << 20) as f64;

/// The heap's bytes, once they have moved by less than 4 KiB in a fifth of a second.
pub fn steady_heap() -> f64 {
    loop {
        let before = heap_bytes();
        std::thread::sleep(Duration::from_millis(200));
        if heap_bytes().abs_diff(before) < 4 << 10 {
            return before as f64;
        }
    }
}
