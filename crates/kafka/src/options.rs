//! How to reach a cluster. Settings may hold secrets, so no value is ever quoted in a message.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keyfold_log::{Clock, Error, Result};

/// The settings on which keyfold's promises rest. Users may repeat them, but not change them.
pub(crate) const FIXED: [(&str, &str); 11] = [
    ("acks", "all"),
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("delivery.report.only.error", "false"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.idempotence", "true"),
    ("enable.partition.eof", "true"),
    ("isolation.level", "read_committed"),
    ("partitioner", "murmur2_random"),
];

/// Settings that keyfold works out for each client.
const DERIVED: [&str; 5] = [
    "fetch.error.backoff.ms",
    "queue.buffering.max.kbytes",
    "statistics.interval.ms",
    "transaction.timeout.ms",
    "transactional.id",
];

/// Settings that files shared with other clients hold, and that mean nothing here.
const IGNORED: [&str; 3] = ["bootstrap.servers", "group.id", "metadata.broker.list"];

/// librdkafka's second names for settings. It is given the settings in no order, so each must have one name.
const ALIASES: [(&str, &str); 9] = [
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("message.send.max.retries", "retries"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

/// How a Kafka store is opened.
#[derive(Clone)]
pub struct KafkaOptions {
    /// Passed to librdkafka: TLS, SASL, compression and the like.
    pub client: ClientSettings,
    /// The folder for checkpoints: by default `keyfold`, in the user's cache folder. Without one, a table is
    /// read from its start and held in memory.
    pub cache: Option<PathBuf>,
    /// Reads a topic even if retention has removed some of its records.
    pub allow_partial: bool,
    /// Stamps records, and tells the age of positions.
    pub clock: Clock,
    /// Called, on any thread, when a call or a catch-up has waited a second and goes on waiting. Its argument
    /// completes "waiting for", and names an open transaction, brokers that do not answer, or another process.
    pub on_wait: Option<Arc<WaitHook>>,
}

type WaitHook = dyn Fn(&str) + Send + Sync;

impl fmt::Debug for KafkaOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaOptions")
            .field("client", &self.client)
            .field("cache", &self.cache)
            .field("allow_partial", &self.allow_partial)
            .finish_non_exhaustive()
    }
}

impl Default for KafkaOptions {
    fn default() -> Self {
        let cache = dirs::cache_dir().map(|folder| folder.join("keyfold"));
        Self {
            client: ClientSettings::default(),
            cache,
            allow_partial: false,
            clock: Clock::default(),
            on_wait: None,
        }
    }
}

/// librdkafka's settings, by name. Of two for one name, the later wins. `Debug` shows only the names.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ClientSettings(BTreeMap<String, String>);

impl ClientSettings {
    /// Sets one. A setting that would break a promise, such as `acks=1`, is refused.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        // What is not shaped like a name may be a piece of a secret.
        let in_name = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._".contains(&byte);
        if name.is_empty() || !name.bytes().all(in_name) {
            return Err(malformed());
        }
        let name = canonical(name);
        if let Some((_, fixed)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
            if value != *fixed && (name, value) != ("acks", "-1") {
                return Err(Error::Invalid(format!(
                    "keyfold needs {name}={fixed}: remove that Kafka setting"
                )));
            }
        } else if DERIVED.contains(&name) {
            return Err(Error::Invalid(format!("keyfold sets {name} itself: remove that Kafka setting")));
        } else if !IGNORED.contains(&name) {
            self.0.insert(name.into(), value.into());
        }
        Ok(())
    }

    /// Sets one from the text `name=value`.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let (name, value) = assignment.split_once('=').ok_or_else(malformed)?;
        self.set(name.trim(), value.trim())
    }

    /// Sets those in a file of `name=value` lines. Blank lines and those that start with `#` are skipped.
    pub fn read_file(&mut self, path: &Path) -> Result<()> {
        let text = std::fs::read_to_string(path).map_err(|cause| Error::io(path, cause))?;
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (number, line) in (1..).zip(lines.map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                self.assign(line)
                    .map_err(|error| Error::Invalid(format!("{}, line {number}: {error}", path.display())))?;
            }
        }
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// `text`, which came from librdkafka or a broker, without any secret that it may echo.
    pub(crate) fn redact(&self, text: &str) -> String {
        let is_secret = |name: &str| {
            ["password", "passphrase", "secret", ".pem", ".config"].iter().any(|end| name.ends_with(end))
        };
        self.iter()
            .filter(|(name, value)| is_secret(name) && !value.is_empty())
            .fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "[hidden]"))
    }
}

impl fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The one name that keyfold uses for the setting that librdkafka would take `name` for.
fn canonical(name: &str) -> &str {
    // librdkafka strips this prefix, except from the few settings whose own names have it.
    let bare = name.trim_start_matches("topic.");
    let name = if bare.starts_with("metadata.") || bare == "blacklist" { name } else { bare };
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name)
}

fn malformed() -> Error {
    Error::Invalid("write a Kafka setting as name=value, such as security.protocol=SSL".into())
}

/// Refuses what is not `HOST:PORT[,HOST:PORT]`, without quoting it: it may hold a password.
pub(crate) fn check_brokers(brokers: &str) -> Result<()> {
    let is_address = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            let in_host = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
            !host.is_empty() && host.bytes().all(in_host) && port.parse::<u16>().is_ok()
        })
    };
    if brokers.split(',').all(is_address) {
        return Ok(());
    }
    Err(Error::Invalid(
        "write a Kafka address as kafka://HOST:PORT[,HOST:PORT], and give credentials as settings".into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_file(text: &str) -> Result<ClientSettings> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut settings = ClientSettings::default();
        settings.read_file(file.path()).map(|()| settings)
    }

    #[test]
    fn reads_a_file_shared_with_other_clients() {
        let text =
            "\u{feff}# cloud\r\nbootstrap.servers=a:1\r\n\r\n sasl.password = a=b#c \r\nacks=-1\ngroup.id=g";
        for text in [text, &text.replace("\r\n", "\n").replace('\n', "\r")] {
            assert_eq!(from_file(text).unwrap().iter().collect::<Vec<_>>(), [("sasl.password", "a=b#c")]);
        }
    }

    #[test]
    fn refuses_settings_that_would_break_a_promise() {
        for setting in ["acks=1", "request.required.acks=0", "isolation.level=x", "transactional.id=t"] {
            assert!(from_file(setting).unwrap_err().to_string().contains("remove that Kafka setting"));
        }
    }

    #[test]
    fn refuses_them_under_every_name_that_librdkafka_takes() {
        for prefix in ["", "topic.", "topic.topic.", "TOPIC."] {
            for setting in [
                "acks=1",
                "ACKS=1",
                "request.required.acks=1",
                "auto.commit.enable=true",
                "enable.auto.commit=true",
                "auto.offset.reset=latest",
                "partitioner=random",
            ] {
                assert!(from_file(&format!("{prefix}{setting}")).is_err(), "{prefix}{setting}");
            }
        }
    }

    #[test]
    fn of_two_names_for_one_setting_the_later_wins() {
        for (first, second, kept) in [
            ("message.timeout.ms", "topic.delivery.timeout.ms", "message.timeout.ms"),
            ("compression.type", "topic.compression.codec", "compression.type"),
            ("sasl.mechanisms", "sasl.mechanism", "sasl.mechanism"),
            ("retries", "message.send.max.retries", "retries"),
            ("max.in.flight", "max.in.flight.requests.per.connection", "max.in.flight"),
            (
                "topic.metadata.refresh.sparse",
                "topic.metadata.refresh.sparse",
                "topic.metadata.refresh.sparse",
            ),
        ] {
            let settings = from_file(&format!("{first}=1\n{second}=2")).unwrap();
            assert_eq!(settings.iter().collect::<Vec<_>>(), [(kept, "2")]);
        }
    }

    #[test]
    fn never_shows_a_secret() {
        for text in ["a.b=1\nsasl.password Hunter2", "a.b=1\nsasl.password: Hunter2=", "a.b=1\nHunter2=="] {
            let message = from_file(text).unwrap_err().to_string();
            assert!(message.contains("line 2") && !message.contains("Hunter2"), "{message}");
        }
        let settings = from_file("sasl.password=Hunter2\nsasl.username=ann").unwrap();
        assert_eq!(format!("{settings:?}"), r#"{"sasl.password", "sasl.username"}"#);
        assert_eq!(settings.redact("ann sent Hunter2"), "ann sent [hidden]");
        assert!(!check_brokers("ann:Hunter2@host:1").unwrap_err().to_string().contains("Hunter2"));
    }

    #[test]
    fn takes_only_hosts_with_ports() {
        assert!(check_brokers("a.example:9092,[::1]:9093").is_ok());
        for brokers in ["", "host", "host:", ":1", "host:1/topic", "host:1,", "ssl://host:1"] {
            assert!(check_brokers(brokers).is_err(), "{brokers}");
        }
    }
}
