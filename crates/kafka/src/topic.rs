//! One topic, from its creation to its deletion.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result, Settings};
use parking_lot::Mutex;

use crate::cluster::{Cluster, DESCRIBE};
use crate::native::{Client, Code, Description, Outcome};
use crate::retention::{Retention, history_config};

/// How long a topic's configuration is believed before it is read again.
const CONFIG_AGE: Duration = Duration::from_secs(10);
/// How long a topic must be missing to count as deleted. One broker may not have heard of it yet.
pub(crate) const ABSENCE: Duration = Duration::from_millis(200);

pub(crate) struct Topic {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) name: String,
    pub(crate) log_id: u128,
    description: Mutex<Description>,
    retention: Mutex<(Instant, Retention)>,
}

/// The topic that has this name now.
async fn find(client: &Client, name: &str, limit: Duration) -> Outcome<Option<Description>> {
    Ok(if_present(client.describe(&[name].into(), limit).await?.get(name))?.cloned())
}

/// Turns the answer that there is no such topic into `None`.
pub(crate) fn if_present<T>(answer: Outcome<T>) -> Outcome<Option<T>> {
    match answer {
        Err(failure) if failure.code == Code::UnknownTopicOrPartition => Ok(None),
        answer => answer.map(Some),
    }
}

/// The folder that holds one cache for each topic that has had this name.
pub(crate) fn cache_root(cluster: &Cluster, name: &str) -> Option<PathBuf> {
    Some(cluster.options.cache.as_ref()?.join(format!("kafka-{:016x}", cluster_hash(cluster))).join(name))
}

/// Makes the folders above a cache, for this user alone. If that fails, so does the first write there.
pub(crate) fn create_parents(cache: &Path) {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    cache.parent().inspect(|parent| _ = builder.recursive(true).create(parent));
}

/// FNV-1a of the cluster's id, which is any text.
fn cluster_hash(cluster: &Cluster) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    cluster.id.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

impl Topic {
    pub(crate) fn open(cluster: &Arc<Cluster>, name: &str) -> Result<Arc<Self>> {
        let (admin, action) = (&cluster.admin, format!("describe the topic {name:?} and its configs"));
        let found = cluster.ask(admin, (&action, DESCRIBE), cluster.read_limit, async |left| {
            let Some(description) = find(admin, name, left).await? else { return Ok(None) };
            let configs = admin.topic_configs(&[name].into(), left).await?;
            Ok(Some((description, Retention::from_config(configs.get(name)?))))
        })?;
        let (description, retention) = found.ok_or_else(|| Error::NotFound { name: name.into() })?;
        if description.id == 0 {
            return Err(Error::Unsupported("these brokers have no topic ids: use Kafka 2.8 or later".into()));
        }
        let topic = Self {
            cluster: Arc::clone(cluster),
            name: name.into(),
            log_id: description.id ^ u128::from(cluster_hash(cluster)),
            description: Mutex::new(description),
            retention: Mutex::new((Instant::now(), retention)),
        };
        topic.remove_earlier_caches();
        Ok(Arc::new(topic))
    }

    /// The count of partitions when the brokers were last asked.
    pub(crate) fn partitions(&self) -> u32 {
        self.description.lock().leaders.len() as u32
    }

    /// The broker that led `partition` when they were last asked.
    pub(crate) fn leader(&self, partition: u32) -> Option<i32> {
        *self.description.lock().leaders.get(partition as usize)?
    }

    pub(crate) fn settings(&self) -> Settings {
        let (partitions, replicas) = (Some(self.partitions()), Some(self.description.lock().replicas));
        Settings { partitions, replicas, keep_history: self.retention().keep_history, ttl: None }
    }

    /// Whether the brokers, when they were last asked, said that this user may not write to it.
    pub(crate) fn denies_writes(&self) -> bool {
        self.description.lock().denies_writes
    }

    /// The configuration when it was last read.
    pub(crate) fn retention(&self) -> Retention {
        self.retention.lock().1.clone()
    }

    /// Takes in a newer description of the topic with this name, and says whether it is still this one.
    pub(crate) fn update(&self, now: &Description) -> bool {
        let mut known = self.description.lock();
        // A topic never loses partitions, but one broker may not have heard of the latest.
        if now.id == known.id && now.leaders.len() >= known.leaders.len() {
            known.clone_from(now);
        }
        now.id == known.id
    }

    pub(crate) fn is_config_stale(&self) -> bool {
        self.retention.lock().0.elapsed() > CONFIG_AGE
    }

    pub(crate) fn set_config(&self, config: &HashMap<String, String>) {
        *self.retention.lock() = (Instant::now(), Retention::from_config(config));
    }

    pub(crate) async fn read_config(&self, client: &Client, limit: Duration) -> Outcome {
        self.set_config(client.topic_configs(&[&*self.name].into(), limit).await?.get(&self.name)?);
        Ok(())
    }

    /// Changes the history, and waits until a broker reports the new one.
    pub(crate) fn set_history(&self, history: Option<Duration>) -> Result<()> {
        self.refresh()?;
        let (Cluster { admin, write_limit, .. }, wanted) = (&*self.cluster, history_config(history));
        let action = format!("change the configs of the topic {:?}", self.name);
        self.cluster.ask(admin, (&action, "AlterConfigs"), *write_limit, async |left| {
            admin.alter_topic(&self.name, &wanted, left).await?;
            let configs = admin.topic_configs(&[&*self.name].into(), left).await?;
            let config = configs.get(&self.name)?;
            self.set_config(config);
            let has_heard = wanted.iter().all(|(name, value)| config.get(*name) == Some(value));
            if has_heard { Ok(()) } else { Err(Code::OperationTimedOut.into()) }
        })
    }

    /// What a request about this topic is for, as errors and waits put it.
    pub(crate) fn reaching(&self) -> String {
        format!("reach the topic {:?}", self.name)
    }

    /// Has `client` confirm that the topic is still this one, then runs `question` with the time left.
    /// Both are tried until `limit`.
    pub(crate) fn ask<T>(
        &self,
        client: &Client,
        limit: Duration,
        mut question: impl AsyncFnMut(Duration) -> Outcome<T>,
    ) -> Result<T> {
        let mut missing_since = None;
        let answer = self.cluster.ask(client, (&self.reaching(), DESCRIBE), limit, async |left| {
            let started = Instant::now();
            let left = || left.saturating_sub(started.elapsed());
            if !find(client, &self.name, left()).await?.is_some_and(|now| self.update(&now)) {
                let deleted = missing_since.get_or_insert(started).elapsed() > ABSENCE;
                return if deleted { Ok(None) } else { Err(Code::UnknownTopicOrPartition.into()) };
            }
            missing_since = None;
            if self.is_config_stale() {
                self.read_config(client, left()).await?;
            }
            question(left()).await.map(Some)
        });
        answer?.ok_or_else(|| Error::Dropped { name: self.name.clone() })
    }

    /// Confirms that the topic is still this one, and learns of added partitions.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.ask(&self.cluster.admin, self.cluster.read_limit, async |_| Ok(()))
    }

    pub(crate) fn cache_dir(&self) -> Option<PathBuf> {
        Some(cache_root(&self.cluster, &self.name)?.join(format!("{:032x}", self.log_id)))
    }

    /// A topic that is made again and again must not fill the disk. What cannot be removed does no harm.
    fn remove_earlier_caches(&self) {
        let Some(own) = self.cache_dir() else { return };
        let siblings = own.parent().and_then(|root| root.read_dir().ok()).into_iter().flatten().flatten();
        for earlier in siblings.map(|entry| entry.path()).filter(|path| *path != own) {
            let _ = std::fs::remove_dir_all(earlier);
        }
    }
}
