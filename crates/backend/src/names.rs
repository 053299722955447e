//! The names of a cluster's topics and keys.

use std::sync::Arc;

use crate::{Error, Result};

const MAX_CLUSTER_LEN: usize = 63;

/// Builds the names of topics and keys. `p` is always a Duely partition.
///
/// Every topic but a queue's has one Kafka partition, number 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Names {
    cluster: Arc<str>,
}

impl Names {
    /// Checks a cluster's name. It holds no dot or slash, so no cluster's names are another's.
    pub fn new(cluster: &str) -> Result<Self> {
        let valid = cluster.len() <= MAX_CLUSTER_LEN
            && cluster.starts_with(|c: char| c.is_ascii_alphanumeric())
            && cluster.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if !valid {
            return Err(Error::Invalid(format!(
                "--cluster {cluster:?}: use 1 to {MAX_CLUSTER_LEN} letters, digits, '-' and '_', \
                 starting with a letter or a digit"
            )));
        }
        Ok(Self { cluster: cluster.into() })
    }

    /// The cluster's name.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The topic that records how many partitions the cluster has.
    pub fn layout(&self) -> String {
        format!("{}.layout", self.cluster)
    }

    /// The topic of the leader's decisions.
    pub fn journal(&self, p: u32) -> String {
        format!("{}.journal.{p}", self.cluster)
    }

    /// Whether this topic is some partition's journal.
    pub(crate) fn is_journal(&self, topic: &str) -> bool {
        topic.strip_prefix(&*self.cluster).is_some_and(|rest| rest.starts_with(".journal."))
    }

    /// The topic of snapshot chunks.
    pub fn snapshots(&self, p: u32) -> String {
        format!("{}.snapshots.{p}", self.cluster)
    }

    /// The topic on which workers report the ends of attempts.
    pub fn results(&self, p: u32) -> String {
        format!("{}.results.{p}", self.cluster)
    }

    /// The topic on which clients submit runs.
    pub fn submit(&self, p: u32) -> String {
        format!("{}.submit.{p}", self.cluster)
    }

    /// The topic of refused submits.
    pub fn rejects(&self, p: u32) -> String {
        format!("{}.rejects.{p}", self.cluster)
    }

    /// The topic of attempts' output.
    pub fn logs(&self, p: u32) -> String {
        format!("{}.logs.{p}", self.cluster)
    }

    /// The topic of finished runs, for readers outside Duely.
    pub fn finished(&self, p: u32) -> String {
        format!("{}.finished.{p}", self.cluster)
    }

    /// The topic that says how far [`finished`](Self::finished) has come.
    pub fn finished_bookmarks(&self, p: u32) -> String {
        format!("{}.finished-bookmarks.{p}", self.cluster)
    }

    /// Whether this topic is one of those two, which no run depends on.
    pub(crate) fn is_of_finished_runs(&self, topic: &str) -> bool {
        topic.strip_prefix(&*self.cluster).is_some_and(|rest| rest.starts_with(".finished"))
    }

    /// A queue's topic, and the name of its consumer group.
    pub fn dispatch(&self, namespace: &str, queue: &str) -> String {
        format!("{}.dispatch.{namespace}.{queue}", self.cluster)
    }

    /// The namespace whose queue this topic is, if it is a queue's.
    pub fn namespace_of<'a>(&self, topic: &'a str) -> Option<&'a str> {
        let rest = topic.strip_prefix(&*self.cluster)?.strip_prefix(".dispatch.")?;
        Some(rest.split_once('.')?.0)
    }

    /// Whether this topic is, or could become, one of the cluster's own.
    pub fn is_own_topic(&self, topic: &str) -> bool {
        const NUMBERED: [&str; 8] = [
            "journal",
            "snapshots",
            "results",
            "submit",
            "rejects",
            "logs",
            "finished",
            "finished-bookmarks",
        ];
        let Some(rest) = topic.strip_prefix(&*self.cluster).and_then(|it| it.strip_prefix('.'))
        else {
            return false;
        };
        match rest.split_once('.') {
            None => rest == "layout",
            Some(("dispatch", _)) => true,
            Some((kind, number)) => NUMBERED.contains(&kind) && number.parse::<u32>().is_ok(),
        }
    }

    /// The prefix of every [`leader`](Self::leader) key.
    pub fn leaders(&self) -> String {
        format!("/{}/leader/", self.cluster)
    }

    /// The key whose holder may lead the partition.
    pub fn leader(&self, p: u32) -> String {
        format!("/{}/leader/{p}", self.cluster)
    }

    /// The key with which a standby asks the partition's leader whether it lives.
    pub fn challenge(&self, p: u32) -> String {
        format!("/{}/challenge/{p}", self.cluster)
    }

    /// The prefix of every [`master`](Self::master) key.
    pub fn masters(&self) -> String {
        format!("/{}/masters/", self.cluster)
    }

    /// A live master's key.
    pub fn master(&self, id: &str) -> String {
        self.masters() + id
    }

    /// The key that holds the number of a namespace's partition, in decimal.
    pub fn namespace(&self, name: &str) -> String {
        format!("/{}/namespaces/{name}", self.cluster)
    }

    /// The prefix of the partition's [`worker`](Self::worker) keys.
    pub fn workers(&self, p: u32) -> String {
        format!("/{}/workers/{p}/", self.cluster)
    }

    /// A live worker's key.
    pub fn worker(&self, p: u32, id: &str) -> String {
        self.workers(p) + id
    }

    /// A lock's name, as [`try_lock`](crate::Coordinator::try_lock) and `etcdctl lock` take it.
    pub fn lock(&self, namespace: &str, key: &str) -> String {
        format!("/{}/locks/{namespace}/{key}", self.cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_documented_layout() {
        let names = Names::new("prod").unwrap();
        assert_eq!(names.journal(2), "prod.journal.2");
        assert_eq!(names.dispatch("shop", "mail"), "prod.dispatch.shop.mail");
        assert_eq!(names.namespace_of("prod.dispatch.shop.mail"), Some("shop"));
        assert_eq!(names.namespace_of("prod.journal.2"), None);
        assert_eq!(names.leader(0), "/prod/leader/0");
        assert_eq!(names.worker(1, "w"), "/prod/workers/1/w");
        assert_eq!(names.lock("shop", "budget/42"), "/prod/locks/shop/budget/42");
    }

    #[test]
    fn every_topic_of_the_cluster_is_known_as_its_own() {
        let names = Names::new("prod").unwrap();
        let numbered = [
            Names::journal,
            Names::snapshots,
            Names::results,
            Names::submit,
            Names::rejects,
            Names::logs,
            Names::finished,
            Names::finished_bookmarks,
        ];
        let own = numbered.map(|topic| topic(&names, 63));
        for topic in own.into_iter().chain([names.layout(), names.dispatch("shop", "mail")]) {
            assert!(names.is_own_topic(&topic), "{topic}");
        }
        for topic in ["orders", "prod", "prod.orders", "prod.logs.web", "production.journal.0"] {
            assert!(!names.is_own_topic(topic), "{topic}");
        }
    }

    #[test]
    fn a_name_that_could_overlap_another_cluster_is_refused() {
        for bad in ["", "a.b", "a/b", "-a", "a b", "é", &"a".repeat(64)] {
            let error = Names::new(bad).unwrap_err().to_string();
            assert!(error.starts_with("--cluster"), "{error}");
        }
    }
}
