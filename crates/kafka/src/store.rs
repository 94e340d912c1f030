//! A cluster as a store of logs.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{Abilities, Clock, Error, Fence, Log, LogStore, Result, Settings, check_name};

use crate::KafkaOptions;
use crate::cluster::{Cluster, persist};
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

    fn error(&self, action: &str, name: &str, failure: Failure) -> Error {
        self.0.error(&self.0.admin, &format!("{action} the topic {name:?}"), failure)
    }

    /// Makes a change through the controller, and waits for the brokers to hear of it. Otherwise the next
    /// command could ask one that has not. A broker that is dying is not waited for long.
    fn change(
        &self,
        name: &str,
        exists: bool,
        make: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Cluster { admin, read_limit, .. } = &*self.0;
        // This also finds a controller that is alive.
        let brokers = persist(*read_limit, |left| admin.brokers(name, left))?;
        let made = make();
        if made.as_ref().err().is_none_or(|failure| failure.code == Code::TopicAlreadyExists) {
            let _ = persist(*read_limit, |left| {
                brokers.iter().try_for_each(|&broker| match admin.describe_at(Some(broker), name, left) {
                    Err(failure) if failure.code != Code::UnknownTopicOrPartition => Err(failure),
                    described if described.is_ok() == exists => Ok(()),
                    _ => Err(Code::OperationTimedOut.into()),
                })
            });
        }
        made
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
        }
    }

    fn clock(&self) -> Clock {
        self.0.options.clock.clone()
    }

    fn list(&self) -> Result<Vec<String>> {
        let Cluster { admin, read_limit, .. } = &*self.0;
        let names = persist(*read_limit, |left| admin.topic_names(left));
        let mut names = names.map_err(|failure| self.0.error(admin, "list the topics", failure))?;
        names.retain(|name| !INTERNAL.contains(&name.as_str()));
        names.sort();
        Ok(names)
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        let shape = (count("partitions", settings.partitions)?, count("replicas", settings.replicas)?);
        let config = config_for(settings)?;
        self.change(name, true, || self.0.admin.create_topic(name, shape, &config, self.0.write_limit))
            .map_err(|failure| match failure.code {
                Code::TopicAlreadyExists => Error::AlreadyExists { name: name.into() },
                _ => self.error("create", name, failure),
            })?;
        let topic = Topic::open(&self.0, name)?;
        // Waits for the leaders, since a client that comes too early backs off for long.
        topic.survey(None, self.0.write_limit)?;
        Ok(Arc::new(KafkaLog(topic)))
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
        self.change(name, false, || self.0.admin.delete_topic(name, self.0.write_limit)).map_err(
            |failure| match failure.code {
                Code::UnknownTopicOrPartition => Error::NotFound { name: name.into() },
                _ => self.error("delete", name, failure),
            },
        )?;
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
