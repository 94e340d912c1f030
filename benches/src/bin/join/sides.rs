//! The two programs that keep the output topic equal to the join.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use keyfold::{DeriveOptions, OpenOptions};
use keyfold_benches::PeerProcess;
use serde_json::json;

use crate::topics::Topics;

/// Delivery is at least once, with every write acknowledged, as keyfold's is.
const STREAMS_SETTINGS: [(&str, &str); 10] = [
    (
        "dsl.store.suppliers.class",
        "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers",
    ),
    ("topology.optimization", "all"),
    ("num.stream.threads", "2"),
    // No key repeats within a stage, so a cache would only hold results back.
    ("statestore.cache.max.bytes", "0"),
    ("max.task.idle.ms", "-1"),
    ("poll.ms", "10"),
    ("consumer.max.poll.records", "10000"),
    ("consumer.fetch.max.wait.ms", "50"),
    ("producer.batch.size", "262144"),
    ("producer.linger.ms", "20"),
];

/// The broker's clock is this one.
pub fn now_millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// Runs `Store::derive` for as long as `meanwhile`, which is given the time from before it connects.
pub fn with_keyfold<T>(topics: &Topics, meanwhile: impl FnOnce(i64) -> Result<T>) -> Result<T> {
    let Topics { address, orders, customers, output, .. } = topics;
    let query = format!(
        "SELECT o.id, customer, cents, status, product, placed, name, city
         FROM {orders} o JOIN {customers} c ON c.id = o.customer"
    );
    let (cache, mut options) = (tempfile::tempdir()?, OpenOptions::default());
    options.kafka.cache = Some(cache.path().into());
    let (is_over, started) = (AtomicBool::new(false), now_millis());
    thread::scope(|scope| {
        let job = scope.spawn(|| {
            let store = options.open(format!("kafka://{address}"))?;
            let mut join = store.derive(output, &query, (), &DeriveOptions::keyed_by(["id"]))?;
            while !is_over.load(Ordering::Relaxed) {
                join.step_timeout(Duration::from_millis(100))?;
            }
            anyhow::Ok(())
        });
        let outcome = meanwhile(started);
        is_over.store(true, Ordering::Relaxed);
        job.join().expect("the job does not panic").and(outcome)
    })
}

/// Runs Kafka Streams for as long as `meanwhile`, which is given the time at which it had its tasks.
pub fn with_streams<T>(
    java: &mut PeerProcess,
    topics: &Topics,
    meanwhile: impl FnOnce(i64) -> Result<T>,
) -> Result<T> {
    let Topics { address, prefix, orders, customers, output, .. } = topics;
    let (state, mut settings) = (tempfile::tempdir()?, BTreeMap::from(STREAMS_SETTINGS));
    let folder = state.path().to_string_lossy();
    settings.extend([
        ("bootstrap.servers", &address[..]),
        ("application.id", prefix),
        ("state.dir", &folder),
    ]);
    let job = json!({ "orders": orders, "customers": customers, "output": output, "settings": settings });
    let outcome = meanwhile(java.ask(&job)?);
    java.ask::<()>(&json!("stop"))?;
    outcome
}
