//! Creating a topic, or bringing one into line.
//!
//! Managed services refuse many settings. Only those that safety needs are demanded; each of the
//! others is asked for by itself, and left out if it is refused.

use rdkafka::error::RDKafkaErrorCode as Code;

use super::Cluster;
use super::admin::{Config, Described, Failure, TopicAdmin};
use super::topic_settings::{Need, Setting, wanted};
use crate::{Error, Result, TopicSpec};

/// One pass. It succeeds only once it has read back what safety needs; the caller repeats it.
pub(super) fn ensure(cluster: &Cluster, spec: &TopicSpec) -> Result<u32> {
    let (ask, client) = (cluster.ask(&spec.name), cluster.admin()?);
    let admin = TopicAdmin { client: &client, topic: &spec.name, timeout: ask.timeout };
    let mut pass = Pass { admin, spec, refusals: Config::new() };
    let mut layout = ask.layout()?;
    if layout.partitions < spec.partitions {
        let has_changed = match layout.partitions {
            0 => pass.create(cluster.replicas_for(layout.brokers)).map(|()| true)?,
            _ => pass.grow()?,
        };
        layout = ask.layout()?;
        if has_changed && layout.partitions < spec.partitions {
            let operation = pass.operation("create");
            return Err(Error::unavailable(operation, "its partitions have not appeared yet"));
        }
    }
    let config = pass.configure(layout.replicas)?;
    // A partition shows in the metadata a moment before its leader serves it.
    ask.edges(&(0..layout.partitions).collect::<Vec<_>>(), rdkafka::Offset::End)?;
    cluster.checks.add(cluster, spec, &layout, config, pass.refusals);
    Ok(layout.partitions)
}

struct Pass<'a> {
    admin: TopicAdmin<'a>,
    spec: &'a TopicSpec,
    /// What the broker said of each setting that it refused.
    refusals: Config,
}

impl Pass<'_> {
    fn create(&mut self, replicas: usize) -> Result<()> {
        let (size, settings) =
            ((self.spec.partitions, replicas), wanted(self.spec.retention, replicas));
        let best = |setting: &Setting| (setting.key.to_owned(), setting.values[0].clone());
        let create = |admin: &TopicAdmin, config: &Config, dry_run| {
            admin.create(size, config, dry_run).or_else(|failure| match failure.code {
                Code::TopicAlreadyExists => Ok(()),
                _ => Err(failure),
            })
        };
        let mut outcome = create(&self.admin, &settings.iter().map(best).collect(), false);
        if outcome.as_ref().is_err_and(Failure::is_refusal) {
            let (needed, optional): (Vec<_>, Vec<_>) =
                settings.iter().partition(|setting| setting.need == Need::Safety);
            let mut config: Config = needed.into_iter().map(best).collect();
            for setting in optional {
                let accepted = self.first_accepted(setting, |admin, value| {
                    let mut trial = config.clone();
                    trial.insert(setting.key.into(), value.into());
                    create(admin, &trial, true)
                })?;
                config.extend(accepted.map(|value| (setting.key.into(), value)));
            }
            outcome = create(&self.admin, &config, false);
        }
        outcome.map_err(|mut failure| {
            if failure.code == Code::InvalidReplicationFactor {
                failure.message = format!("--replication is {replicas}: {}", failure.message);
            }
            self.failed("create", failure)
        })
    }

    /// Says whether the topic now has the partitions. A queue works with fewer.
    fn grow(&self) -> Result<bool> {
        match self.admin.grow(self.spec.partitions) {
            // That code says that someone else has added them.
            Ok(()) | Err(Failure { code: Code::InvalidPartitions, .. }) => Ok(true),
            Err(failure) if failure.is_refusal() => {
                tracing::warn!("{}", self.failed("add partitions to", failure));
                Ok(false)
            }
            Err(failure) => Err(self.failed("add partitions to", failure)),
        }
    }

    /// Corrects the settings, and returns them.
    fn configure(&mut self, replicas: usize) -> Result<Config> {
        let Described { values: mut config, own } = self.describe()?;
        let settings = wanted(self.spec.retention, replicas);
        if settings.iter().all(|setting| setting.holds(&config)) {
            return Ok(config);
        }
        let (needed, optional): (Vec<_>, Vec<_>) =
            settings.iter().partition(|setting| setting.is_for_safety());
        for setting in optional {
            let is_due = match setting.need {
                Need::Initial => !own.iter().any(|key| key == setting.key),
                _ => !setting.holds(&config),
            };
            if is_due && !self.refusals.contains_key(setting.key) {
                let accepted =
                    self.first_accepted(setting, |admin, value| admin.set(setting.key, value))?;
                config.extend(accepted.map(|value| (setting.key.into(), value)));
            }
        }
        if needed.iter().all(|setting| setting.holds(&config)) {
            return Ok(config);
        }
        for setting in needed.iter().filter(|setting| !setting.holds(&config)) {
            let verb =
                format!("set {}={}, which keeps records safe, on", setting.key, setting.values[0]);
            let outcome = self.admin.set(setting.key, &setting.values[0]);
            outcome.map_err(|failure| self.failed(&verb, failure))?;
        }
        let config = self.describe()?.values;
        match needed.iter().find(|setting| !setting.holds(&config)) {
            None => Ok(config),
            Some(setting) => {
                let cause = format!("Kafka took the change, but {}", setting.difference(&config));
                Err(Error::unavailable(self.operation("configure"), cause))
            }
        }
    }

    /// Offers the setting's values in turn, and returns the first that the broker takes.
    fn first_accepted(
        &mut self,
        setting: &Setting,
        offer: impl Fn(&TopicAdmin, &str) -> Result<(), Failure>,
    ) -> Result<Option<String>> {
        for value in &setting.values {
            match offer(&self.admin, value) {
                Ok(()) => return Ok(Some(value.clone())),
                Err(failure) if failure.is_refusal() => {
                    self.refusals.entry(setting.key.into()).or_insert(failure.message);
                }
                Err(failure) => return Err(self.failed("configure", failure)),
            }
        }
        Ok(None)
    }

    fn describe(&self) -> Result<Described> {
        self.admin.describe().map_err(|failure| self.failed("read the settings of", failure))
    }

    fn operation(&self, verb: &str) -> String {
        format!("{verb} topic {}", self.spec.name)
    }

    fn failed(&self, verb: &str, failure: Failure) -> Error {
        let operation = self.operation(verb);
        if failure.is_refusal() {
            Error::Refused { operation, cause: failure.message }
        } else {
            Error::unavailable(operation, failure.message)
        }
    }
}
