//! A topic as a log.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;

use keyfold_log::{Error, Follower, Log, Position, Result, Settings, Step, Writer};
use keyfold_runtime::{Wait, check_cancelled};

use crate::consumers::Isolation;
use crate::follower::KafkaFollower;
use crate::futures::Parker;
use crate::surveyor::Surveyor;
use crate::topic::{Topic, create_parents};
use crate::writer::{PlainWriter, ProducerPool};

pub(crate) struct KafkaLog {
    pub(crate) topic: Arc<Topic>,
    pub(crate) surveyor: Arc<Surveyor>,
    pub(crate) producers: Arc<ProducerPool>,
}

impl KafkaLog {
    fn follower(
        &self,
        from: Option<&Position>,
        partitions: Option<&[u32]>,
        isolation: Isolation,
    ) -> Result<Box<dyn Follower>> {
        Ok(Box::new(KafkaFollower::start(&self.surveyor, &self.topic, from, partitions, isolation)?))
    }
}

impl Log for KafkaLog {
    fn name(&self) -> &str {
        &self.topic.name
    }

    fn id(&self) -> Result<u128> {
        Ok(self.topic.log_id)
    }

    fn settings(&self) -> Settings {
        self.topic.settings()
    }

    fn set_history(&self, history: Option<std::time::Duration>) -> Result<()> {
        self.topic.set_history(history)
    }

    /// librdkafka cannot ask for it. Like the size of any log, it fails if the log was dropped.
    fn size(&self) -> Result<Option<u64>> {
        self.topic.refresh().map(|()| None)
    }

    fn record_limit(&self) -> Option<usize> {
        Some(self.topic.retention().record_limit())
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(PlainWriter::new(Arc::clone(&self.topic), Arc::clone(&self.producers))))
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.follower(from, partitions, Isolation::Committed)
    }

    fn follow_uncommitted(&self, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.follower(None, partitions, Isolation::Uncommitted)
    }

    fn compact(&self) -> Result<()> {
        Err(Error::Unsupported("a Kafka store cannot compact on demand: the brokers do it unasked".into()))
    }

    /// Every batch's checksum is checked as it is read.
    fn verify(&self) -> Result<()> {
        let (mut follower, parker) = (self.follow(None, None)?, Arc::new(Parker::default()));
        follower.set_waker(Waker::from(Arc::clone(&parker)))?;
        let reading = || self.topic.cluster.awaited(&format!("read the topic {:?}", self.topic.name));
        let mut wait = None;
        loop {
            match follower.poll(&mut |_| {})? {
                Step::CaughtUp => return Ok(()),
                Step::Idle => parker.park(wait.get_or_insert_with(|| Wait::new(reading)).slice()?),
                _ => {
                    wait = None;
                    check_cancelled()?;
                }
            }
        }
    }

    fn report_wait(&self, process: Option<u32>, activity: String) {
        let process = process.map_or("another process".into(), |id| format!("process {id}"));
        self.topic.cluster.report_wait(&format!("{process}, which is {activity}"));
    }

    /// Its parents are made here. If they cannot be, whoever writes to it finds out.
    fn cache_dir(&self) -> Option<PathBuf> {
        self.topic.cache_dir().inspect(|folder| create_parents(folder))
    }
}
