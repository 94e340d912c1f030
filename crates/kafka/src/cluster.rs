//! A cluster: how its clients are configured, and what its failures mean.

use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use rdkafka::ClientConfig;

use crate::KafkaOptions;
use crate::native::{Client, Code, Failure};
use crate::options::{FIXED, check_brokers};

/// How long a question to the brokers may take, unless `socket.timeout.ms` is set.
const READ_LIMIT: Duration = Duration::from_secs(5);
/// How long a write keeps trying, unless `message.timeout.ms` is set. It outlasts a broker's restart.
const WRITE_LIMIT: Duration = Duration::from_secs(60);
/// How long connecting goes on once every broker has refused.
const REFUSAL_LIMIT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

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
        let mut cluster = Self {
            id: String::new(),
            admin: Client::new(&config).map_err(|failure| unusable(&options, &failure))?,
            read_limit: limit("socket.timeout.ms").unwrap_or(READ_LIMIT),
            write_limit: limit("message.timeout.ms").unwrap_or(WRITE_LIMIT),
            brokers: brokers.into(),
            options,
        };
        let started = Instant::now();
        loop {
            if let Some(id) = cluster.admin.cluster_id(Duration::from_millis(100)) {
                cluster.id = id;
                return Ok(cluster);
            }
            let trouble = cluster.admin.trouble();
            if started.elapsed() > if trouble.all_down { REFUSAL_LIMIT } else { cluster.read_limit } {
                // A broker that wants SASL or TLS just hangs up, for which librdkafka raises no error.
                let text =
                    "no broker answered. If they require SASL or TLS, set security.protocol and its settings";
                let cause =
                    trouble.cause.unwrap_or(Failure { code: Code::OperationTimedOut, text: text.into() });
                return Err(cluster.error(&cluster.admin, "connect", DESCRIBE, cause));
            }
        }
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

/// Calls `attempt` until it succeeds, fails for good, or `limit` has passed. Each is given only a part of the
/// time, since it may spend it all on a broker that has died.
pub(crate) fn persist<T>(
    limit: Duration,
    mut attempt: impl FnMut(Duration) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let started = Instant::now();
    loop {
        match attempt(limit.saturating_sub(started.elapsed()).min(limit / 2).min(READ_LIMIT.max(limit / 8))) {
            Err(failure) if !is_lasting(failure.code) && started.elapsed() + RETRY_PAUSE < limit => {
                std::thread::sleep(RETRY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
