//! What a topic's configuration means for a table.

use std::collections::HashMap;
use std::time::Duration;

use keyfold_log::{Error, Result, Settings, TOMBSTONE_LIFE};

/// The most that Kafka's framing adds to one record that travels alone, its headers aside.
pub(crate) const FRAMING: usize = 61 + 36;

/// What a topic keeps, and for how long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Retention {
    /// The setting by which the broker deletes live rows, as `name=value`.
    deletes_by: Option<String>,
    /// How long a tombstone is sure to last. `None` if the topic is not compacted.
    pub(crate) tombstone_life: Option<Duration>,
    pub(crate) keep_history: Option<Duration>,
    /// The limit on a batch of records, and so on one record.
    pub(crate) max_message_bytes: usize,
}

impl Retention {
    /// Reads a topic's configuration. What a broker does not report has Kafka's default.
    pub(crate) fn from_config(config: &HashMap<String, String>) -> Self {
        let number = |name: &str| config.get(name).and_then(|value| value.parse::<u64>().ok());
        let policy = config.get("cleanup.policy").map_or("delete", String::as_str);
        let limit = ["retention.ms", "retention.bytes"]
            .into_iter()
            .find_map(|name| Some((name, number(name).filter(|&limit| limit < i64::MAX as u64)?)));
        Self {
            deletes_by: limit
                .filter(|_| policy.contains("delete"))
                .map(|(name, limit)| format!("cleanup.policy={policy} and {name}={limit}")),
            tombstone_life: policy
                .contains("compact")
                .then(|| number("delete.retention.ms").map_or(TOMBSTONE_LIFE, Duration::from_millis)),
            keep_history: number("min.compaction.lag.ms").filter(|&lag| lag > 0).map(Duration::from_millis),
            max_message_bytes: number("max.message.bytes").unwrap_or(1_048_588) as usize,
        }
    }

    /// The most bytes that one record may have.
    pub(crate) fn record_limit(&self) -> usize {
        self.max_message_bytes.saturating_sub(FRAMING)
    }

    /// Refuses a topic that would lose what is written to it.
    pub(crate) fn check_keeps_rows(&self, topic: &str) -> Result<()> {
        match &self.deletes_by {
            None => Ok(()),
            Some(setting) => Err(Error::Invalid(format!(
                "the topic {topic:?} has {setting}, so Kafka would delete rows written to it: \
                 set cleanup.policy=compact on it"
            ))),
        }
    }
}

/// The configuration of a new topic.
pub(crate) fn config_for(settings: &Settings) -> Result<Vec<(&'static str, String)>> {
    if settings.ttl.is_some() {
        return Err(Error::Unsupported(
            "a Kafka store cannot honour ttl: without conditional appends, expiry could remove a row that \
             has just been written"
                .into(),
        ));
    }
    let fixed = [("cleanup.policy", "compact".into()), ("message.timestamp.type", "CreateTime".into())];
    Ok([fixed, history_config(settings.keep_history)].concat())
}

/// The part of a topic's configuration that keeps its history.
pub(crate) fn history_config(history: Option<Duration>) -> [(&'static str, String); 2] {
    let millis = |time: Duration| time.as_millis().min(i64::MAX as u128).to_string();
    let history = history.unwrap_or_default();
    [
        ("min.compaction.lag.ms", millis(history)),
        // A position resumes for as long as tombstones last.
        ("delete.retention.ms", millis(history.max(TOMBSTONE_LIFE))),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retention<'a>(config: impl IntoIterator<Item = (&'a str, impl Into<String>)>) -> Retention {
        Retention::from_config(&config.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn only_a_delete_policy_with_a_limit_loses_rows() {
        for (policy, time, bytes, keeps) in [
            ("compact", "1000", "1000", true),
            ("delete", "-1", "-1", true),
            ("delete", "9223372036854775807", "-1", true),
            ("delete", "1000", "-1", false),
            ("compact,delete", "-1", "1000", false),
        ] {
            let config = [("cleanup.policy", policy), ("retention.ms", time), ("retention.bytes", bytes)];
            assert_eq!(retention(config).check_keeps_rows("t").is_ok(), keeps, "{config:?}");
        }
    }

    #[test]
    fn tombstones_last_as_long_as_history() {
        let week = Some(7 * TOMBSTONE_LIFE);
        let made = retention(config_for(&Settings { keep_history: week, ..Settings::default() }).unwrap());
        assert_eq!((made.keep_history, made.tombstone_life), (week, week));
    }
}
