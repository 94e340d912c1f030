//! One topic, from its creation to its deletion.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Follower, Log, Position, Result, Settings, Step, Writer};
use parking_lot::Mutex;
use rdkafka::Offset;

use crate::cluster::{Cluster, DESCRIBE, persist};
use crate::follower::KafkaFollower;
use crate::native::{Client, Code, Description, Failure};
use crate::progress::{Span, Survey};
use crate::retention::Retention;
use crate::writer::PlainWriter;

/// How long a topic's configuration is believed before it is read again.
const CONFIG_AGE: Duration = Duration::from_secs(10);
/// How long a topic must be missing to count as deleted. One broker may not have heard of it yet.
const ABSENCE: Duration = Duration::from_millis(200);

pub(crate) struct Topic {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) name: String,
    pub(crate) log_id: u128,
    description: Mutex<Description>,
    retention: Mutex<(Instant, Retention)>,
}

/// The topic that has this name now.
fn find(client: &Client, name: &str, limit: Duration) -> Result<Option<Description>, Failure> {
    match client.describe(name, limit) {
        Err(failure) if failure.code == Code::UnknownTopicOrPartition => Ok(None),
        described => described.map(Some),
    }
}

/// The folder that holds one cache for each topic that has had this name.
pub(crate) fn cache_root(cluster: &Cluster, name: &str) -> Option<PathBuf> {
    Some(cluster.options.cache.as_ref()?.join(format!("kafka-{:016x}", cluster_hash(cluster))).join(name))
}

/// FNV-1a of the cluster's id, which is any text.
fn cluster_hash(cluster: &Cluster) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    cluster.id.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

impl Topic {
    pub(crate) fn open(cluster: &Arc<Cluster>, name: &str) -> Result<Arc<Self>> {
        let admin = &cluster.admin;
        let found = persist(cluster.read_limit, |left| {
            let Some(description) = find(admin, name, left)? else { return Ok(None) };
            Ok(Some((description, admin.topic_config(name, left)?)))
        });
        let (description, config) = found
            .map_err(|failure| {
                cluster.error(
                    admin,
                    &format!("describe the topic {name:?} and its configs"),
                    DESCRIBE,
                    failure,
                )
            })?
            .ok_or_else(|| Error::NotFound { name: name.into() })?;
        if description.id == 0 {
            return Err(Error::Unsupported("these brokers have no topic ids: use Kafka 2.8 or later".into()));
        }
        let topic = Self {
            cluster: Arc::clone(cluster),
            name: name.into(),
            log_id: description.id ^ u128::from(cluster_hash(cluster)),
            description: Mutex::new(description),
            retention: Mutex::new((Instant::now(), Retention::from_config(&config))),
        };
        topic.remove_earlier_caches();
        Ok(Arc::new(topic))
    }

    /// The count of partitions when the brokers were last asked.
    pub(crate) fn partitions(&self) -> u32 {
        self.description.lock().partitions
    }

    /// Whether the brokers, when they were last asked, said that this user may not write to it.
    pub(crate) fn denies_writes(&self) -> bool {
        self.description.lock().denies_writes
    }

    /// The configuration when it was last read.
    pub(crate) fn retention(&self) -> Retention {
        self.retention.lock().1.clone()
    }

    /// Has `client` confirm that the topic is still this one, then runs `question` with the time left.
    /// Both are tried until `limit`.
    pub(crate) fn ask<T>(
        &self,
        client: &Client,
        limit: Duration,
        mut question: impl FnMut(Duration) -> Result<T, Failure>,
    ) -> Result<T> {
        let mut missing_since = None;
        let answer = persist(limit, |left| {
            let started = Instant::now();
            let left = || left.saturating_sub(started.elapsed());
            let Some(now) =
                find(client, &self.name, left())?.filter(|now| now.id == self.description.lock().id)
            else {
                let deleted = missing_since.get_or_insert(started).elapsed() > ABSENCE;
                return if deleted { Ok(None) } else { Err(Code::UnknownTopicOrPartition.into()) };
            };
            missing_since = None;
            let mut known = self.description.lock();
            *known = Description { partitions: now.partitions.max(known.partitions), ..now };
            drop(known);
            if self.retention.lock().0.elapsed() > CONFIG_AGE {
                self.read_config(client, left())?;
            }
            question(left()).map(Some)
        });
        answer
            .map_err(|failure| {
                self.cluster.error(client, &format!("reach the topic {:?}", self.name), DESCRIBE, failure)
            })?
            .ok_or_else(|| Error::Dropped { name: self.name.clone() })
    }

    /// Confirms that the topic is still this one, and learns of added partitions.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.ask(&self.cluster.admin, self.cluster.read_limit, |_| Ok(()))
    }

    pub(crate) fn read_config(&self, client: &Client, limit: Duration) -> Result<(), Failure> {
        let config = client.topic_config(&self.name, limit)?;
        *self.retention.lock() = (Instant::now(), Retention::from_config(&config));
        Ok(())
    }

    /// Asks for the offsets of `subset`, or else of every partition.
    pub(crate) fn survey(&self, subset: Option<&[u32]>, limit: Duration) -> Result<Survey> {
        let (admin, asked_at) = (&self.cluster.admin, self.cluster.options.clock.now_ms());
        self.ask(admin, limit, |left| {
            let partitions = subset.map_or_else(|| (0..self.partitions()).collect(), <[u32]>::to_vec);
            let starts = admin.offsets(&self.name, &partitions, Offset::Beginning, left)?;
            let ends = admin.offsets(&self.name, &partitions, Offset::End, left)?;
            let spans = partitions.into_iter().zip(starts.into_iter().zip(ends));
            let spans = spans.map(|(partition, (start, end))| Span { partition, start, end }).collect();
            Ok(Survey { asked_at, spans, tombstone_life: self.retention().tombstone_life })
        })
    }

    fn cache_dir(&self) -> Option<PathBuf> {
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

pub(crate) struct KafkaLog(pub(crate) Arc<Topic>);

impl Log for KafkaLog {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn settings(&self) -> Settings {
        let Description { partitions, replicas, .. } = *self.0.description.lock();
        let keep_history = self.0.retention().keep_history;
        Settings { partitions: Some(partitions), replicas: Some(replicas), keep_history, ttl: None }
    }

    /// librdkafka cannot ask for it. Like the size of any log, it fails if the log was dropped.
    fn size(&self) -> Result<Option<u64>> {
        self.0.refresh().map(|()| None)
    }

    fn record_limit(&self) -> Option<usize> {
        Some(self.0.retention().record_limit())
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(PlainWriter::new(Arc::clone(&self.0))))
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        Ok(Box::new(KafkaFollower::start(&self.0, from, partitions)?))
    }

    fn follow_uncommitted(&self, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        Ok(Box::new(KafkaFollower::start(&self.0, None, partitions)?.uncommitted()))
    }

    fn compact(&self) -> Result<()> {
        Err(Error::Unsupported("a Kafka store cannot compact on demand: the brokers do it unasked".into()))
    }

    /// Every batch's checksum is checked as it is read.
    fn verify(&self) -> Result<()> {
        let mut follower = self.follow(None, None)?;
        loop {
            match follower.poll(&mut |_| {})? {
                Step::CaughtUp => return Ok(()),
                Step::Idle => std::thread::sleep(Duration::from_millis(2)),
                _ => {}
            }
        }
    }

    /// Its parents are made here. If they cannot be, whoever writes to it finds out.
    fn cache_dir(&self) -> Option<PathBuf> {
        let folder = self.0.cache_dir()?;
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let _ = builder.recursive(true).create(folder.parent()?);
        Some(folder)
    }
}
