//! Keeps checking the topics that this process has ensured: their replicas, partitions and settings.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Cluster;
use super::admin::{Config, TopicAdmin};
use super::client::Layout;
use super::topic_settings::{MIN_IN_SYNC, number, shortfalls, wanted};
use crate::{Problem, ProblemKind, TopicSpec, lock};

const TOPICS_PER_ROUND: usize = 64;
/// Reading settings takes a client of its own, so it is done seldom while all is well.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(300);
const SETTINGS_INTERVAL_WITH_PROBLEM: Duration = Duration::from_secs(10);

/// The topics, in the order in which they are checked next.
#[derive(Default)]
pub(super) struct Checks(Mutex<VecDeque<Topic>>);

struct Topic {
    spec: TopicSpec,
    config: Config,
    config_read: Instant,
    /// What the broker said of each setting that it refused.
    refusals: Config,
    has_problem: bool,
}

impl Checks {
    /// Checks the topic now, and from now on.
    pub(super) fn add(
        &self,
        cluster: &Cluster,
        spec: &TopicSpec,
        layout: &Layout,
        config: Config,
        refusals: Config,
    ) {
        for (key, message) in &refusals {
            tracing::info!("Kafka refused Duely's {key} for topic {}: {message}", spec.name);
        }
        let (spec, config_read) = (spec.clone(), Instant::now());
        let mut topic = Topic { spec, config, config_read, refusals, has_problem: false };
        topic.check(cluster, layout);
        let mut topics = lock(&self.0);
        topics.retain(|known| known.spec.name != topic.spec.name);
        topics.push_back(topic);
    }

    pub(super) fn round(&self, cluster: &Cluster) {
        let count = lock(&self.0).len().min(TOPICS_PER_ROUND);
        for _ in (0..count).take_while(|_| !cluster.problems.in_outage()) {
            let Some(mut topic) = lock(&self.0).pop_front() else { return };
            if let Ok(layout) = cluster.ask(&topic.spec.name).layout() {
                topic.refresh_config(cluster);
                topic.check(cluster, &layout);
            }
            let mut topics = lock(&self.0);
            // It may have been ensured again meanwhile.
            if topics.iter().all(|known| known.spec.name != topic.spec.name) {
                topics.push_back(topic);
            }
        }
    }
}

impl Topic {
    fn refresh_config(&mut self, cluster: &Cluster) {
        let interval =
            if self.has_problem { SETTINGS_INTERVAL_WITH_PROBLEM } else { SETTINGS_INTERVAL };
        if self.config_read.elapsed() >= interval
            && let Ok(client) = cluster.admin()
        {
            let (topic, timeout) = (&self.spec.name[..], super::REQUEST_TIMEOUT);
            if let Ok(described) = (TopicAdmin { client: &client, topic, timeout }).describe() {
                self.config = described.values;
            }
            self.config_read = Instant::now();
        }
    }

    fn check(&mut self, cluster: &Cluster, layout: &Layout) {
        let settings = wanted(self.spec.retention, layout.replicas);
        self.config.retain(|key, _| settings.iter().any(|setting| setting.key == key));
        let found = [
            (ProblemKind::Replicas, self.replicas(layout, cluster.replicas_for(layout.brokers))),
            (ProblemKind::Partitions, self.partitions(cluster, layout)),
            (ProblemKind::Settings, self.settings(layout)),
        ];
        self.has_problem = false;
        for (kind, found) in found {
            let name = &self.spec.name;
            // Whoever uses a topic that has been deleted reports that.
            match found.filter(|_| layout.partitions > 0) {
                Some((is_error, what)) => {
                    let problem = Problem::error(kind, name, format!("topic {name} {what}"));
                    cluster.problems.report_until_resolved(Problem { is_error, ..problem });
                    self.has_problem = true;
                }
                None => cluster.problems.resolve(kind, name),
            }
        }
    }

    /// This and the next two give what is wrong, and whether it is an error.
    fn replicas(&self, layout: &Layout, wanted: usize) -> Option<(bool, String)> {
        let Layout { replicas, in_sync, .. } = *layout;
        let least = number(&self.config, MIN_IN_SYNC).map_or(1, |n| replicas.min(n as usize));
        let synced = format!("has {in_sync} of its {replicas} replicas in sync");
        if !layout.has_leaders {
            Some((true, "has a partition with no leader: bring its brokers back".into()))
        } else if in_sync < least {
            Some((true, format!("{synced}, and takes no writes with fewer than {least}")))
        } else if replicas < wanted {
            let advice =
                "add more with kafka-reassign-partitions, or a lost broker can lose records";
            Some((false, format!("has too few replicas, {replicas} instead of {wanted}: {advice}")))
        } else {
            (in_sync < replicas).then_some((false, synced))
        }
    }

    fn partitions(&self, cluster: &Cluster, layout: &Layout) -> Option<(bool, String)> {
        if layout.partitions <= 1 || cluster.names.namespace_of(&self.spec.name).is_some() {
            return None;
        }
        let others: Vec<u32> = (1..layout.partitions).collect();
        let extents = cluster.ask(&self.spec.name).extents(&others).unwrap_or_default();
        let unread: u64 = extents.iter().map(|it| it.end.saturating_sub(it.start)).sum();
        let what = format!(
            "has {} partitions, but must have one: Duely reads only partition 0",
            layout.partitions
        );
        Some(match unread {
            0 => (false, format!("{what}, so producers must name that partition")),
            _ => (true, format!("{what}. Messages left unread in the others: {unread}")),
        })
    }

    fn settings(&self, layout: &Layout) -> Option<(bool, String)> {
        let found = shortfalls(self.spec.retention, layout.replicas, &self.config);
        let parts = found.iter().map(|shortfall| match self.refusals.get(shortfall.key) {
            Some(refusal) => format!("{} (Kafka refused: {refusal})", shortfall.message),
            None => shortfall.message.clone(),
        });
        let what = format!("has a wrong setting: {}", parts.collect::<Vec<_>>().join("; "));
        Some((found.first()?.is_unsafe, what))
    }
}
