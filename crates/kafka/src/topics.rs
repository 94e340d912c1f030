//! Opens, makes and deletes a cluster's topics.

use std::sync::Arc;

use keyfold_log::{
    CATALOGUE_LOG, COORDINATION_LOG, COORDINATION_PARTITIONS, Error, Log, Result, Settings, check_name,
};

use crate::cluster::{Cluster, DESCRIBE, is_lasting, persist};
use crate::log::KafkaLog;
use crate::native::{Code, Outcome};
use crate::retention::config_for;
use crate::survey;
use crate::surveyor::Surveyor;
use crate::topic::{Topic, cache_root, if_present};
use crate::writer::ProducerPool;

/// The topics that brokers keep for themselves.
const INTERNAL: [&str; 3] = ["__consumer_offsets", "__share_group_state", "__transaction_state"];

/// A cluster, and the clients that its logs share.
#[derive(Clone)]
pub(crate) struct Topics {
    pub(crate) cluster: Arc<Cluster>,
    surveyor: Arc<Surveyor>,
    producers: Arc<ProducerPool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Create,
    Delete,
}

impl Topics {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { cluster: Arc::new(cluster), surveyor: Arc::default(), producers: Arc::default() }
    }

    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let Cluster { admin, read_limit, .. } = &*self.cluster;
        let list = async |left| admin.topic_names(left).await;
        let mut names = self.cluster.ask(admin, ("list the topics", DESCRIBE), *read_limit, list)?;
        names.retain(|name| !INTERNAL.contains(&name.as_str()));
        names.sort();
        Ok(names)
    }

    pub(crate) fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        Ok(self.log(Topic::open(&self.cluster, name)?))
    }

    pub(crate) fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        let shape = (count("partitions", settings.partitions)?, count("replicas", settings.replicas)?);
        let (Cluster { admin, write_limit, .. }, config) = (&*self.cluster, config_for(settings)?);
        if name == CATALOGUE_LOG {
            return self.create_with(name, self.make_own_topic(name, shape.0, &config));
        }
        self.create_with(name, admin.create_topic(name, shape, &config, *write_limit))
    }

    pub(crate) fn coordination_log(&self) -> Result<Arc<dyn Log>> {
        let config = config_for(&Settings::default())?;
        match self.open(COORDINATION_LOG) {
            Err(Error::NotFound { .. }) => {}
            opened => return opened,
        }
        match self.create_with(
            COORDINATION_LOG,
            self.make_own_topic(COORDINATION_LOG, COORDINATION_PARTITIONS as i32, &config),
        ) {
            Err(Error::AlreadyExists { .. }) => self.open(COORDINATION_LOG),
            created => created,
        }
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        check_name(name)?;
        if INTERNAL.contains(&name) {
            return Err(Error::Invalid(format!("the topic {name:?} is Kafka's own, not a table")));
        }
        self.change(Change::Delete, name, self.cluster.admin.delete_topic(name, self.cluster.write_limit))?;
        // A cache that is left behind does no harm.
        let _ = cache_root(&self.cluster, name).map(std::fs::remove_dir_all);
        Ok(())
    }

    fn log(&self, topic: Arc<Topic>) -> Arc<dyn Log> {
        let (surveyor, producers) = (Arc::clone(&self.surveyor), Arc::clone(&self.producers));
        Arc::new(KafkaLog { topic, surveyor, producers })
    }

    /// Has the controller make a change by `request`, and waits for the brokers to hear of it. Otherwise the next
    /// command could ask one that has not. A broker that is dying is not waited for long.
    fn change(&self, change: Change, name: &str, request: impl Future<Output = Outcome>) -> Result<()> {
        let cluster @ Cluster { admin, read_limit, .. } = &*self.cluster;
        let (verb, right) = match change {
            Change::Create => ("create", "Create"),
            Change::Delete => ("delete", "Delete"),
        };
        let action = format!("{verb} the topic {name:?}");
        let unknown =
            |cause| Error::UnknownOutcome(format!("the topic may or may not have been {verb}d: {cause}"));
        // This also finds a controller that is alive.
        let brokers = cluster
            .ask(admin, (&action, right), *read_limit, async |left| admin.brokers(name, left).await)?;
        let made = cluster.wait(&action, request).map_err(|interrupted| unknown(Error::from(interrupted)))?;
        if made.as_ref().err().is_none_or(|failure| failure.code == Code::TopicAlreadyExists) {
            let have_all_heard = async |left| {
                for &broker in &brokers {
                    let described = admin.describe_at(Some(broker), &[name].into(), left).await?;
                    if if_present(described.get(name))?.is_some() != (change == Change::Create) {
                        return Err(Code::OperationTimedOut.into());
                    }
                }
                Ok(())
            };
            let _ = cluster.wait(&action, persist(admin, *read_limit, have_all_heard));
        }
        made.map_err(|failure| match failure.code {
            Code::TopicAlreadyExists => Error::AlreadyExists { name: name.into() },
            Code::UnknownTopicOrPartition => Error::NotFound { name: name.into() },
            code if is_lasting(code) => cluster.error(admin, &action, right, failure),
            _ => unknown(cluster.error(admin, &action, right, failure)),
        })
    }

    fn create_with(&self, name: &str, request: impl Future<Output = Outcome>) -> Result<Arc<dyn Log>> {
        self.change(Change::Create, name, request)?;
        // Waits for the leaders, since a client that comes too early backs off for long.
        let ready = |topic: Arc<Topic>| survey::wait_for_leaders(&topic).map(|()| topic);
        match Topic::open(&self.cluster, name).and_then(ready) {
            Ok(topic) => Ok(self.log(topic)),
            Err(cause) => {
                Err(Error::UnknownOutcome(format!("the topic was created, but cannot be used: {cause}")))
            }
        }
    }

    /// Makes the topic of roles or the catalogue as Kafka makes its own, with three replicas of which two must have each write,
    /// or with as many as a smaller cluster can hold. Only the controller counts the brokers that are down.
    async fn make_own_topic(&self, name: &str, partitions: i32, config: &[(&str, String)]) -> Outcome {
        let Cluster { admin, write_limit, .. } = &*self.cluster;
        let make = async |replicas, config: &[_]| {
            admin.create_topic(name, (partitions, replicas), config, *write_limit).await
        };
        let mut made = make(3, &[config, &[("min.insync.replicas", "2".into())]].concat()).await;
        for replicas in [2, 1] {
            if made.as_ref().is_err_and(|failure| failure.code == Code::InvalidReplicationFactor) {
                made = make(replicas, config).await;
            }
        }
        made
    }
}

fn count(what: &str, wanted: Option<u32>) -> Result<i32> {
    let Some(wanted) = wanted else { return Ok(-1) };
    let count = i32::try_from(wanted).ok().filter(|&count| count > 0);
    count.ok_or_else(|| Error::Invalid(format!("a topic cannot have {wanted} {what}")))
}
