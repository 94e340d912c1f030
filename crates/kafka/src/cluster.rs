//! A cluster: how its clients are configured, and what its failures mean.

use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use keyfold_runtime::{Interrupted, Wait};
use rdkafka::ClientConfig;

use crate::KafkaOptions;
use crate::futures::{Slices, block_on, sleep, unless};
use crate::native::{Client, Code, Failure, Outcome, Stop};
use crate::options::{FIXED, check_brokers};

/// How long a question to the brokers may take, unless `socket.timeout.ms` is set.
const READ_LIMIT: Duration = Duration::from_secs(5);
/// How long a write keeps trying, unless `message.timeout.ms` is set. It outlasts a broker's restart.
const WRITE_LIMIT: Duration = Duration::from_secs(60);
/// How long connecting goes on once every broker has refused.
const REFUSAL_LIMIT: Duration = Duration::from_secs(1);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The rights on a topic that every use of it needs.
pub(crate) const DESCRIBE: &str = "Describe and DescribeConfigs";

/// Defaults for every client, which users may change.
const TUNING: [(&str, &str); 6] = [
    ("client.id", "keyfold"),
    ("enable.metrics.push", "false"),
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
];

pub(crate) struct Cluster {
    pub(crate) id: String,
    pub(crate) options: KafkaOptions,
    pub(crate) admin: Client,
    pub(crate) read_limit: Duration,
    pub(crate) write_limit: Duration,
    brokers: String,
}

impl Cluster {
    pub(crate) fn connect(brokers: &str, options: KafkaOptions) -> Result<Self> {
        check_brokers(brokers)?;
        let limit =
            |name| options.client.get(name)?.parse().ok().filter(|&ms| ms > 0).map(Duration::from_millis);
        let mut config = config(brokers, &options, &[]);
        // It sends no records, so it needs neither a producer id nor the right to one.
        config.set("enable.idempotence", "false");
        let cluster = Self {
            id: String::new(),
            admin: Client::new(&config).map_err(|failure| unusable(&options, &failure))?,
            read_limit: limit("socket.timeout.ms").unwrap_or(READ_LIMIT),
            write_limit: limit("message.timeout.ms").unwrap_or(WRITE_LIMIT),
            brokers: brokers.into(),
            options,
        };
        let id = cluster.first_answer(&cluster.admin, REFUSAL_LIMIT, cluster.slices(|| "connect".into()));
        let id = id.map_err(|stop| match stop {
            Stop::Failed(cause) => cluster.error(&cluster.admin, "connect", DESCRIBE, cause),
            Stop::Interrupted(interrupted) => interrupted.into(),
        })?;
        Ok(Self { id, ..cluster })
    }

    /// Waits for a broker to answer a new `client`, and gives the cluster's id. Once every broker has refused the
    /// connection, it waits no longer than `refusal_limit`.
    pub(crate) fn first_answer(
        &self,
        client: &Client,
        refusal_limit: Duration,
        mut slices: impl Slices,
    ) -> Result<String, Stop> {
        let started = Instant::now();
        loop {
            if let Some(id) = client.cluster_id(slices()?) {
                return Ok(id);
            }
            let trouble = client.trouble();
            if started.elapsed() > if trouble.all_down { refusal_limit } else { self.read_limit } {
                // A broker that wants SASL or TLS just hangs up, for which librdkafka raises no error.
                let text =
                    "no broker answered. If they require SASL or TLS, set security.protocol and its settings";
                let silence = Failure { code: Code::OperationTimedOut, text: text.into() };
                return Err(trouble.cause.unwrap_or(silence).into());
            }
        }
    }

    /// Completes "waiting for", of a call that needs the brokers to do `action`.
    pub(crate) fn awaited(&self, action: &str) -> String {
        format!("Kafka at {}, to {action}", self.brokers)
    }

    /// Completes "waiting for", in an outage.
    pub(crate) fn unreachable(&self) -> String {
        format!("Kafka at {}, where no broker answers", self.brokers)
    }

    pub(crate) fn report_wait(&self, awaited: &str) {
        self.options.on_wait.iter().for_each(|on_wait| on_wait(awaited));
    }

    /// Begins a wait for the brokers to do `action`.
    pub(crate) fn slices(&self, action: impl Fn() -> String) -> impl Slices {
        let mut wait = Wait::new(move || self.awaited(&action()));
        move || wait.slice_reporting(|awaited| self.report_wait(awaited))
    }

    /// Blocks until `requests`, which do `action`, have ended or the caller is interrupted.
    pub(crate) fn wait<T>(&self, action: &str, requests: impl Future<Output = T>) -> Result<T, Interrupted> {
        block_on(self.slices(|| action.into()), requests)
    }

    /// Does `action` with `client`, by calling `attempt` until it succeeds, fails for good, or `limit` has passed.
    /// It needs `rights` on its topic.
    pub(crate) fn ask<T>(
        &self,
        client: &Client,
        (action, rights): (&str, &str),
        limit: Duration,
        attempt: impl AsyncFnMut(Duration) -> Outcome<T>,
    ) -> Result<T> {
        let answer = self.wait(action, persist(client, limit, attempt))?;
        answer.map_err(|failure| self.error(client, action, rights, failure))
    }

    /// Makes a client. The user's settings override its `tuning`, and `required` overrides both.
    pub(crate) fn client<C>(
        &self,
        tuning: &[(&str, &str)],
        required: &[(&str, String)],
        make: impl FnOnce(&ClientConfig) -> Result<C, Failure>,
    ) -> Result<C> {
        let mut config = config(&self.brokers, &self.options, tuning);
        config.extend(required.iter().map(|(name, value)| (name.to_string(), value.clone())));
        make(&config).map_err(|failure| unusable(&self.options, &failure))
    }

    /// Explains why `client` failed to do `action`, which needs `rights` on its topic.
    pub(crate) fn error(&self, client: &Client, action: &str, rights: &str, failure: Failure) -> Error {
        let silent = matches!(
            failure.code,
            Code::OperationTimedOut
                | Code::MessageTimedOut
                | Code::BrokerTransportFailure
                | Code::AllBrokersDown
        );
        let code = failure.code;
        let cause = client.trouble().cause.filter(|_| silent).unwrap_or(failure);
        let text = match code {
            Code::TopicAuthorizationFailed => format!("this user needs {rights} on the topic"),
            Code::TransactionalIdAuthorizationFailed => {
                "this user needs Write on the transactional id that is the role's name".into()
            }
            _ => self.options.client.redact(&cause.text),
        };
        let message = format!("Kafka at {}: cannot {action}: {text}", self.brokers);
        match code {
            _ if is_denial(code) => Error::Denied(message),
            _ if is_lasting(code) => Error::Invalid(message),
            _ => Error::Unavailable(message),
        }
    }
}

fn config(brokers: &str, options: &KafkaOptions, tuning: &[(&str, &str)]) -> ClientConfig {
    let defaults = TUNING.iter().chain(tuning).copied();
    let settings = defaults.chain(options.client.iter()).chain(FIXED).chain([("bootstrap.servers", brokers)]);
    settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn unusable(options: &KafkaOptions, failure: &Failure) -> Error {
    Error::Invalid(format!("cannot use the Kafka settings: {}", options.client.redact(&failure.text)))
}

fn is_denial(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Authentication
            | ClusterAuthorizationFailed
            | SaslAuthenticationFailed
            | TopicAuthorizationFailed
            | TransactionalIdAuthorizationFailed
    )
}

/// Whether asking again is of no use until someone changes something.
pub(crate) fn is_lasting(code: Code) -> bool {
    use Code::*;
    is_denial(code)
        || matches!(
            code,
            InvalidArgument
                | InvalidConfig
                | InvalidPartitions
                | InvalidRecord
                | InvalidReplicationFactor
                | InvalidRequest
                | InvalidTimestamp
                | InvalidTopic
                | InvalidTransactionTimeout
                | MessageSizeTooLarge
                | PolicyViolation
                | TopicDeletionDisabled
                | UnsupportedFeature
        )
}

/// The part of `limit` that one attempt is given, since it may spend it all on a broker that has died.
pub(crate) fn attempt_limit(limit: Duration) -> Duration {
    (limit / 2).min(READ_LIMIT.max(limit / 8))
}

/// Whether no broker has answered `client` for `limit`. All calls with that limit then fail together, however
/// recently they began, and later ones fail at once.
pub(crate) fn is_down(client: &Client, limit: Duration) -> bool {
    client.outage().is_some_and(|outage| outage >= limit)
}

/// Calls `attempt` until it succeeds, fails for good, or `limit` has passed.
pub(crate) async fn persist<T>(
    client: &Client,
    limit: Duration,
    mut attempt: impl AsyncFnMut(Duration) -> Outcome<T>,
) -> Outcome<T> {
    let started = Instant::now();
    let attempts = async {
        loop {
            match attempt(limit.saturating_sub(started.elapsed()).min(attempt_limit(limit))).await {
                Err(failure) if !is_lasting(failure.code) && started.elapsed() + RETRY_PAUSE < limit => {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    };
    unless(|| is_down(client, limit), attempts).await.ok_or(Code::OperationTimedOut)?
}
