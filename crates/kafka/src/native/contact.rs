//! Which broker a client asks about topics, and how long it has been without one.
//!
//! Left alone, librdkafka sends each request to the broker that the last reply named, and waits for it even if it has
//! died. So one broker is asked for as long as it answers, which also keeps its answers in order. When it stops, one
//! thread looks for another on behalf of every caller.

use std::time::{Duration, Instant};

use rdkafka::metadata::Metadata;

use super::client::Contact;
use super::{Client, Code, Outcome, sys};
use crate::futures::{BlockingCall, sleep};

/// How long one try at finding a broker may take. It ends as soon as any connection comes up.
const SEARCH_LIMIT: Duration = Duration::from_millis(2500);
const SEARCH_PAUSE: Duration = Duration::from_millis(20);
/// A request that is dropped after this long counts as failed. Otherwise callers whose deadlines are shorter than a
/// request's would ask a dead broker for ever.
const SUSPICION: Duration = Duration::from_millis(100);

/// A request to a client's contact. Dropping it gives the contact up, if it did not answer.
struct Pending<'a> {
    client: &'a Client,
    topic: &'a str,
    broker: Option<i32>,
    asked: Instant,
    limit: Duration,
    /// `None` until the request has ended.
    is_ok: Option<bool>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let Self { client, topic, broker, asked, limit, is_ok } = *self;
        if is_ok.unwrap_or_else(|| asked.elapsed() < SUSPICION) {
            return;
        }
        let mut contact = client.events().contact.lock();
        if *contact == broker.map_or(Contact::NotChosen, Contact::Broker) && client.search(topic).is_ok() {
            // One request that was given long, or that this process slept through, does not make a long outage.
            let since = Instant::now() - asked.elapsed().min(limit).min(SEARCH_LIMIT);
            *contact = Contact::Lost { since };
        }
    }
}

impl Client {
    /// How long no broker has answered, if the last request failed and none has answered since.
    pub(crate) fn outage(&self) -> Option<Duration> {
        match *self.events().contact.lock() {
            Contact::Lost { since } => Some(since.elapsed()),
            _ => None,
        }
    }

    /// The broker to ask, or `None` to let librdkafka choose. In an outage it waits up to `limit` for one.
    pub(super) async fn contact(&self, limit: Duration) -> Outcome<Option<i32>> {
        let started = Instant::now();
        while self.outage().is_some() {
            if started.elapsed() >= limit {
                return Err(Code::OperationTimedOut.into());
            }
            sleep(SEARCH_PAUSE).await;
        }
        let mut contact = self.events().contact.lock();
        if *contact == Contact::NotChosen {
            // SAFETY: the client is live.
            let named = unsafe { sys::rd_kafka_controllerid(self.ptr(), 0) };
            if named >= 0 {
                *contact = Contact::Broker(named);
            }
        }
        Ok(if let Contact::Broker(broker) = *contact { Some(broker) } else { None })
    }

    /// Runs `request`, which is about `topic`, with the broker to ask. If it fails, or its caller tires of waiting,
    /// the search for another begins.
    pub(super) async fn with_contact<T>(
        &self,
        topic: &str,
        limit: Duration,
        request: impl AsyncFnOnce(Option<i32>) -> Outcome<T>,
    ) -> Outcome<T> {
        let broker = self.contact(limit).await?;
        let mut pending = Pending { client: self, topic, broker, asked: Instant::now(), limit, is_ok: None };
        let outcome = request(broker).await;
        pending.is_ok = Some(outcome.is_ok());
        outcome
    }

    /// Starts a thread that asks any broker about `topic` until one answers or the client is dropped.
    fn search(&self, topic: &str) -> std::io::Result<()> {
        let (client, topic) = (self.downgrade(), topic.to_owned());
        let search = move || {
            while let Some(client) = client() {
                if let Ok(metadata) = client.blocking_metadata(Some(&topic), SEARCH_LIMIT) {
                    let found = broker_ids(&metadata).first().copied();
                    *client.events().contact.lock() = found.map_or(Contact::NotChosen, Contact::Broker);
                    return;
                }
                std::thread::sleep(SEARCH_PAUSE);
            }
        };
        BlockingCall::start(search).map(drop)
    }

    pub(crate) async fn topic_names(&self, limit: Duration) -> Outcome<Vec<String>> {
        let names = |metadata: &Metadata| metadata.topics().iter().map(|t| t.name().to_owned()).collect();
        self.metadata(None, limit, names).await
    }

    /// The ids of the live brokers.
    pub(crate) async fn brokers(&self, topic: &str, limit: Duration) -> Outcome<Vec<i32>> {
        self.metadata(Some(topic), limit, broker_ids).await
    }

    async fn metadata<T: Send + 'static>(
        &self,
        topic: Option<&str>,
        limit: Duration,
        read: fn(&Metadata) -> T,
    ) -> Outcome<T> {
        let (client, name) = (self.clone(), topic.map(str::to_owned));
        let call = move || client.blocking_metadata(name.as_deref(), limit).map(|metadata| read(&metadata));
        // The search must name a topic, or else it would list them all. The topic need not exist.
        let topic = topic.unwrap_or(keyfold_log::COORDINATION_LOG);
        self.with_contact(topic, limit, async |_| BlockingCall::start(call)?.await).await
    }

    fn blocking_metadata(&self, topic: Option<&str>, limit: Duration) -> Outcome<Metadata> {
        let metadata = self.rdkafka().fetch_metadata(topic, limit);
        Ok(metadata.map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Fail))?)
    }
}

/// The broker that answered comes first, if it is known.
fn broker_ids(metadata: &Metadata) -> Vec<i32> {
    let mut brokers: Vec<_> = metadata.brokers().iter().map(|broker| broker.id()).collect();
    brokers.sort_by_key(|&broker| broker != metadata.orig_broker_id());
    brokers
}
