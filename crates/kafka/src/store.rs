//! A cluster as a store of logs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{Abilities, Clock, Fence, Log, LogStore, Result, Settings};

use crate::KafkaOptions;
use crate::cluster::Cluster;
use crate::fence::KafkaFence;
use crate::topic::{cache_root, create_parents};
use crate::topics::Topics;

/// A Kafka cluster, whose topics are logs. Clones share its connections.
#[derive(Clone)]
pub struct KafkaStore(Topics);

impl KafkaStore {
    /// Connects to `brokers`, written `HOST:PORT[,HOST:PORT]`. It fails in seconds if none answers.
    pub fn connect(brokers: &str, options: KafkaOptions) -> Result<Self> {
        options
            .cache
            .iter()
            .try_for_each(|cache| keyfold_log::check_local_path("the cache folder", cache))?;
        Cluster::connect(brokers, options).map(|cluster| Self(Topics::new(cluster)))
    }
}

impl std::fmt::Debug for KafkaStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KafkaStore").field("cluster", &self.0.cluster.id).finish_non_exhaustive()
    }
}

impl LogStore for KafkaStore {
    fn abilities(&self) -> Abilities {
        Abilities {
            atomic_batches: false,
            conditional_appends: false,
            compaction_on_demand: false,
            partitions: true,
            shared_logs: true,
            transactions: true,
            consistent_ends: false,
        }
    }

    fn clock(&self) -> Clock {
        self.0.cluster.options.clock.clone()
    }

    fn write_patience(&self) -> Duration {
        self.0.cluster.write_limit
    }

    fn views_dir(&self) -> Option<PathBuf> {
        // No topic's name has a `~`.
        let folder = cache_root(&self.0.cluster, "~views")?;
        create_parents(&folder);
        Some(folder)
    }

    fn list(&self) -> Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        self.0.create(name, settings)
    }

    fn coordination_log(&self) -> Result<Arc<dyn Log>> {
        self.0.coordination_log()
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        self.0.open(name)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.0.remove(name)
    }

    fn acquire(&self, role: &str, patience: Duration) -> Result<Arc<dyn Fence>> {
        Ok(Arc::new(KafkaFence::acquire(&self.0, role, patience)?))
    }
}
