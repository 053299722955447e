//! Notices when one of a partition's topics is deleted or made anew. To a reader, a topic that does
//! not exist is only silence.
//!
//! A running master does not create the topic again: the operator may be about to restore it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_backend::{Error, Problem, ProblemKind, Result, TopicSpec};

use super::Shared;
use crate::layout;
use crate::trouble::Trouble;

const CHECK_EVERY: Duration = Duration::from_secs(2);

struct Watched {
    spec: TopicSpec,
    /// Every master reads it, and not only the leader.
    is_followed: bool,
    end: u64,
    /// It was missing or has shrunk, and has not been set up again yet.
    is_lost: bool,
    trouble: Trouble,
}

pub(super) async fn watch(shared: Arc<Shared>) {
    let (host, names, p) = (&shared.host, &shared.backend().names, shared.number);
    let specs = layout::topics(&host.settings, names, p).into_iter();
    let watched = specs.chain((p == 0).then(|| layout::own_topic(names))).map(|spec| Watched {
        is_followed: [names.journal(p), names.logs(p)].contains(&spec.name),
        end: 0,
        is_lost: false,
        trouble: host.trouble(format!("check {}", spec.name)),
        spec,
    });
    let mut topics: Vec<_> = watched.collect();
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let is_leading = shared.leadership.borrow().leading;
        for topic in &mut topics {
            if !(is_leading || topic.is_followed || topic.is_lost) {
                topic.end = 0;
            } else if let Err(error) = topic.check(&shared).await {
                topic.trouble.failed(error);
            } else {
                topic.trouble.succeeded();
            }
        }
        check_history(&shared);
    }
}

impl Watched {
    async fn check(&mut self, shared: &Shared) -> Result<()> {
        let (backend, problems, name) = (shared.backend(), &shared.host.problems, &self.spec.name);
        let end = match backend.topics.offsets(name).await {
            Err(Error::NoTopic { .. }) => None,
            extent => Some(extent?.end),
        };
        if end.is_none_or(|end| end < self.end) && !std::mem::replace(&mut self.is_lost, true) {
            shared.topics_lost.fetch_add(1, Relaxed);
            shared.history.check_topics();
        }
        let Some(end) = end else {
            let remedy = match *name == backend.names.journal(shared.number) {
                true => "nothing can run until it is restored from a copy",
                false => {
                    "create it again with one partition, or restart a master, which creates it"
                }
            };
            let message = format!("topic {name} does not exist: {remedy}");
            problems.report_until_resolved(Problem::error(
                ProblemKind::TopicMissing,
                name,
                message,
            ));
            return Ok(());
        };
        self.end = end;
        if self.is_lost {
            // Whoever made it may have given it a retention that drops what Duely needs.
            backend.topics.ensure(&self.spec).await?;
            if *name == backend.names.layout() {
                layout::agree(backend, shared.host.partitions).await?;
            }
            // The topic's reader, if it has one, knows more of what the loss means.
            let is_known =
                |it: &Problem| it.kind == ProblemKind::LostMessages && it.subject == *name;
            if !problems.current().iter().any(is_known) {
                let text =
                    format!("topic {name} was deleted or has lost messages, and is in use again");
                shared.host.report_loss(name, text);
            }
            problems.resolve(ProblemKind::TopicMissing, name);
            self.is_lost = false;
        }
        Ok(())
    }
}

fn check_history(shared: &Shared) {
    let topic = shared.backend().names.journal(shared.number);
    if shared.history.has_lost_its_journal() {
        shared.supervisor.fail(format!(
            "{topic} is not the journal that this master had read: Kafka has lost records; restore \
             the cluster's topics, and restart it"
        ));
    }
    if let Some(offset) = shared.history.take_skipped_hole() {
        let text = format!(
            "its history lacks what the record at offset {offset} of {topic} held, which is \
             damaged or missing. If you restore the record, delete this master's --data-dir"
        );
        shared.host.report_loss(&topic, text);
    }
}
