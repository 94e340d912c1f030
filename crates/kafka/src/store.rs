//! A cluster as a store of logs.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{
    Abilities, COORDINATION_LOG, COORDINATION_PARTITIONS, Clock, Error, Fence, Log, LogStore, Result,
    Settings, check_name,
};

use crate::KafkaOptions;
use crate::cluster::{Cluster, DESCRIBE, is_lasting, persist};
use crate::fence::KafkaFence;
use crate::native::{Code, Failure};
use crate::retention::config_for;
use crate::topic::{KafkaLog, Topic, cache_root};

/// The topics that brokers keep for themselves.
const INTERNAL: [&str; 3] = ["__consumer_offsets", "__share_group_state", "__transaction_state"];

/// A Kafka cluster, whose topics are logs.
#[derive(Clone)]
pub struct KafkaStore(pub(crate) Arc<Cluster>);

impl KafkaStore {
    /// Connects to `brokers`, written `HOST:PORT[,HOST:PORT]`. It fails in seconds if none answers.
    pub fn connect(brokers: &str, options: KafkaOptions) -> Result<Self> {
        options
            .cache
            .iter()
            .try_for_each(|cache| keyfold_log::check_local_path("the cache folder", cache))?;
        Cluster::connect(brokers, options).map(|cluster| Self(Arc::new(cluster)))
    }

    /// Has the controller `make` a change, and waits for the brokers to hear of it. Otherwise the next
    /// command could ask one that has not. A broker that is dying is not waited for long.
    fn change(&self, change: Change, name: &str, make: impl FnOnce() -> Result<(), Failure>) -> Result<()> {
        let Cluster { admin, read_limit, .. } = &*self.0;
        let (action, right) = match change {
            Change::Create => ("create", "Create"),
            Change::Delete => ("delete", "Delete"),
        };
        let error = |failure| self.0.error(admin, &format!("{action} the topic {name:?}"), right, failure);
        // This also finds a controller that is alive.
        let brokers = persist(*read_limit, |left| admin.brokers(name, left)).map_err(error)?;
        let made = make();
        if made.as_ref().err().is_none_or(|failure| failure.code == Code::TopicAlreadyExists) {
            let _ = persist(*read_limit, |left| {
                brokers.iter().try_for_each(|&broker| match admin.describe_at(Some(broker), name, left) {
                    Err(failure) if failure.code != Code::UnknownTopicOrPartition => Err(failure),
                    described if described.is_ok() == (change == Change::Create) => Ok(()),
                    _ => Err(Code::OperationTimedOut.into()),
                })
            });
        }
        made.map_err(|failure| match failure.code {
            Code::TopicAlreadyExists => Error::AlreadyExists { name: name.into() },
            Code::UnknownTopicOrPartition => Error::NotFound { name: name.into() },
            code if is_lasting(code) => error(failure),
            _ => Error::UnknownOutcome(format!(
                "the topic may or may not have been {action}d: {}",
                error(failure)
            )),
        })
    }

    fn create_with(&self, name: &str, make: impl FnOnce() -> Result<(), Failure>) -> Result<Arc<dyn Log>> {
        self.change(Change::Create, name, make)?;
        // Waits for the leaders, since a client that comes too early backs off for long.
        let ready = |topic: Arc<Topic>| topic.survey(None, self.0.write_limit).map(|_| topic);
        match Topic::open(&self.0, name).and_then(ready) {
            Ok(topic) => Ok(Arc::new(KafkaLog(topic))),
            Err(cause) => {
                Err(Error::UnknownOutcome(format!("the topic was created, but cannot be used: {cause}")))
            }
        }
    }

    /// Makes the topic of roles as Kafka makes its own, with three replicas of which two must have each write,
    /// or with as many as a smaller cluster can hold. Only the controller counts the brokers that are down.
    fn make_coordination_topic(&self, config: &[(&str, String)]) -> Result<(), Failure> {
        let make = |replicas, config: &[_]| {
            let shape = (COORDINATION_PARTITIONS as i32, replicas);
            self.0.admin.create_topic(COORDINATION_LOG, shape, config, self.0.write_limit)
        };
        let mut made = make(3, &[config, &[("min.insync.replicas", "2".into())]].concat());
        for replicas in [2, 1] {
            if made.as_ref().is_err_and(|failure| failure.code == Code::InvalidReplicationFactor) {
                made = make(replicas, config);
            }
        }
        made
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Create,
    Delete,
}

impl LogStore for KafkaStore {
    fn abilities(&self) -> Abilities {
        Abilities {
            atomic_batches: false,
            conditional_appends: false,
            compaction_on_demand: false,
            partitions: true,
            shared_logs: true,
        }
    }

    fn clock(&self) -> Clock {
        self.0.options.clock.clone()
    }

    fn list(&self) -> Result<Vec<String>> {
        let Cluster { admin, read_limit, .. } = &*self.0;
        let names = persist(*read_limit, |left| admin.topic_names(left));
        let mut names = names.map_err(|failure| self.0.error(admin, "list the topics", DESCRIBE, failure))?;
        names.retain(|name| !INTERNAL.contains(&name.as_str()));
        names.sort();
        Ok(names)
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        let shape = (count("partitions", settings.partitions)?, count("replicas", settings.replicas)?);
        let config = config_for(settings)?;
        self.create_with(name, || self.0.admin.create_topic(name, shape, &config, self.0.write_limit))
    }

    fn coordination_log(&self) -> Result<Arc<dyn Log>> {
        let config = config_for(&Settings::default())?;
        match self.open(COORDINATION_LOG) {
            Err(Error::NotFound { .. }) => {}
            opened => return opened,
        }
        match self.create_with(COORDINATION_LOG, || self.make_coordination_topic(&config)) {
            Err(Error::AlreadyExists { .. }) => self.open(COORDINATION_LOG),
            created => created,
        }
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        Ok(Arc::new(KafkaLog(Topic::open(&self.0, name)?)))
    }

    fn remove(&self, name: &str) -> Result<()> {
        check_name(name)?;
        if INTERNAL.contains(&name) {
            return Err(Error::Invalid(format!("the topic {name:?} is Kafka's own, not a table")));
        }
        self.change(Change::Delete, name, || self.0.admin.delete_topic(name, self.0.write_limit))?;
        // A cache that is left behind does no harm.
        let _ = cache_root(&self.0, name).map(std::fs::remove_dir_all);
        Ok(())
    }

    fn acquire(&self, role: &str, patience: Duration) -> Result<Arc<dyn Fence>> {
        Ok(Arc::new(KafkaFence::acquire(&self.0, role, patience)?))
    }
}

fn count(what: &str, wanted: Option<u32>) -> Result<i32> {
    let Some(wanted) = wanted else { return Ok(-1) };
    let count = i32::try_from(wanted).ok().filter(|&count| count > 0);
    count.ok_or_else(|| Error::Invalid(format!("a topic cannot have {wanted} {what}")))
}
