//! The settings that Duely asks of a topic, and how much each one matters.

use std::time::Duration;

use super::admin::Config;
use crate::Retention;

pub(super) const MIN_IN_SYNC: &str = "min.insync.replicas";
const MAX_MESSAGE: &str = "max.message.bytes";
/// Kafka's default, which holds the largest message that a writer takes.
const MESSAGE_BYTES: u64 = 1_048_588;
/// What some managed services allow, where they refuse shorter segments.
const LONGER_SEGMENTS: [Duration; 2] = [Duration::from_secs(600), Duration::from_secs(4 * 3600)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// Without it, acknowledged records can be lost. The topic is not used until it holds.
    Safety,
    /// The same, except that a broker need not have the setting at all, or let a client give it.
    SafetyIfKnown,
    /// Duely works without it, with this loss.
    Wanted(&'static str),
    /// It only frees the disk sooner.
    Tuning,
    /// A first value, which an operator may change.
    Initial,
}

pub(super) struct Setting {
    pub(super) key: &'static str,
    /// The best value first, and then those to try if the broker refuses it.
    pub(super) values: Vec<String>,
    pub(super) need: Need,
}

impl Setting {
    pub(super) fn is_for_safety(&self) -> bool {
        matches!(self.need, Need::Safety | Need::SafetyIfKnown)
    }

    /// Whether a topic with these settings is as it should be.
    pub(super) fn holds(&self, config: &Config) -> bool {
        match config.get(self.key) {
            Some(value) => {
                self.need == Need::Initial || value.eq_ignore_ascii_case(&self.values[0])
            }
            None => self.need != Need::Safety,
        }
    }

    /// Such as "retention.ms is 1000, not -1".
    pub(super) fn difference(&self, config: &Config) -> String {
        let value = config.get(self.key).map_or("unknown", String::as_str);
        format!("{} is {value}, not {}", self.key, self.values[0])
    }
}

/// In the order in which they are tried. Those that a broker's policy may demand come first.
pub(super) fn wanted(retention: Retention, replicas: usize) -> Vec<Setting> {
    let setting = |key, values: &[&dyn ToString], need| Setting {
        key,
        values: values.iter().map(|value| value.to_string()).collect(),
        need,
    };
    let (retention_ms, kept) = match retention {
        Retention::Forever | Retention::UntilUsed => (-1, Need::Safety),
        Retention::For(age) => (
            i64::try_from(age.as_millis()).unwrap_or(-1),
            Need::Wanted("its records are not kept for the time that Duely was given"),
        ),
    };
    let size_limit = if kept == Need::Safety { Need::SafetyIfKnown } else { kept };
    let append_time = Need::Wanted("a master cannot check its clock against Kafka's");
    let best = retention.segment_age();
    let ages = [best].into_iter().chain(LONGER_SEGMENTS.into_iter().filter(|age| *age > best));
    let ages = ages.map(|age| age.as_millis().to_string()).collect();
    vec![
        setting("cleanup.policy", &[&"delete"], Need::Safety),
        setting(MIN_IN_SYNC, &[&majority(replicas)], Need::Initial),
        setting("retention.ms", &[&retention_ms], kept),
        setting("retention.bytes", &[&-1], size_limit),
        setting("unclean.leader.election.enable", &[&false], Need::SafetyIfKnown),
        setting("message.timestamp.type", &[&"LogAppendTime"], append_time),
        setting(MAX_MESSAGE, &[&MESSAGE_BYTES], Need::Initial),
        Setting { key: "segment.ms", values: ages, need: Need::Tuning },
        setting("segment.bytes", &[&(32 << 20), &(64 << 20)], Need::Initial),
        setting("segment.index.bytes", &[&(1 << 20)], Need::Initial),
    ]
}

/// A majority, except that one of two replicas may be down.
fn majority(replicas: usize) -> usize {
    if replicas >= 3 { replicas / 2 + 1 } else { 1 }
}

pub(super) fn number(config: &Config, key: &str) -> Option<u64> {
    config.get(key)?.parse().ok()
}

/// A setting that an operator should hear of.
pub(super) struct Shortfall {
    pub(super) key: &'static str,
    pub(super) is_unsafe: bool,
    pub(super) message: String,
}

/// What is wrong with a topic that has these settings, the unsafe first.
pub(super) fn shortfalls(retention: Retention, replicas: usize, config: &Config) -> Vec<Shortfall> {
    let mut found = Vec::new();
    let mut add = |key, is_unsafe, message| found.push(Shortfall { key, is_unsafe, message });
    for setting in wanted(retention, replicas).iter().filter(|setting| !setting.holds(config)) {
        let loss = match setting.need {
            Need::Safety | Need::SafetyIfKnown => "Kafka may drop records that Duely needs",
            Need::Wanted(loss) => loss,
            Need::Tuning | Need::Initial => continue,
        };
        let message = format!("{}, so {loss}", setting.difference(config));
        add(setting.key, setting.is_for_safety(), message);
    }
    if let Some(bytes) = number(config, MAX_MESSAGE).filter(|bytes| *bytes < 1_040_000) {
        add(MAX_MESSAGE, false, format!("{MAX_MESSAGE} is {bytes}, so large messages will fail"));
    }
    if number(config, MIN_IN_SYNC) == Some(1) && majority(replicas) > 1 {
        let loss = "a write that only one broker holds counts as done";
        add(MIN_IN_SYNC, false, format!("{MIN_IN_SYNC} is 1, so {loss}"));
    }
    found.sort_by_key(|shortfall| !shortfall.is_unsafe);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(settings: &[(&str, &str)]) -> Vec<(&'static str, bool)> {
        let config = settings.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let found = shortfalls(Retention::Forever, 3, &config.collect());
        found.iter().map(|shortfall| (shortfall.key, shortfall.is_unsafe)).collect()
    }

    #[test]
    fn a_broker_may_lack_any_setting_but_the_two_that_keep_records() {
        assert_eq!(found(&[("cleanup.policy", "delete"), ("retention.ms", "-1")]), []);
        assert_eq!(found(&[]), [("cleanup.policy", true), ("retention.ms", true)]);
    }

    #[test]
    fn an_unsafe_setting_comes_before_a_poor_one_and_tuning_is_no_fault() {
        let unclean = "unclean.leader.election.enable";
        let settings = [
            ("cleanup.policy", "delete"),
            ("retention.ms", "-1"),
            ("segment.ms", "604800000"),
            (MAX_MESSAGE, "1000"),
            (MIN_IN_SYNC, "1"),
            (unclean, "true"),
        ];
        assert_eq!(found(&settings), [(unclean, true), (MAX_MESSAGE, false), (MIN_IN_SYNC, false)]);
    }
}
