//! Reads the users' Kafka topics that trigger jobs, while this master leads.
//!
//! The journal has each job's offsets, and the core moves them in the batch that creates the runs.
//! So a task for each job only has to offer records in order, and may end at any moment.

mod limits;
mod offsets;
mod reader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use duely_core::{Command, TopicReader};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

pub(crate) use self::reader::SourceStatus;

use self::limits::Limits;
use super::Shared;
use crate::supervisor::Supervisor;

/// How soon a change to a job, or to what a namespace may read, is noticed.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// One job's task.
struct Running {
    topic: String,
    since_us: i64,
    /// Its sender goes when the task ends.
    status: watch::Receiver<SourceStatus>,
    _task: DropGuard,
}

impl Running {
    fn serves(&self, wanted: &TopicReader) -> bool {
        self.topic == wanted.topic
            && self.since_us == wanted.since_us
            && self.status.has_changed().is_ok()
    }
}

pub(super) async fn run(shared: Arc<Shared>, tasks: Supervisor) {
    let (limits, mut running) = (Arc::new(Limits::new()), BTreeMap::<u32, Running>::new());
    loop {
        let wanted = wanted(&shared).await;
        // A job whose task has only now ended waits for the next round, which has its last offsets.
        let mut new = Vec::new();
        new.extend(wanted.values().filter(|it| !running.contains_key(&it.job)).cloned());
        running.retain(|job, task| wanted.get(job).is_some_and(|it| task.serves(it)));
        // The state runs ahead of the journal, and reading must begin at committed offsets.
        if !new.is_empty() && shared.command(String::new(), Command::Sync).await.is_ok() {
            for source in new {
                running.insert(source.job, start(&shared, &tasks, &limits, source));
            }
        }
        let all = Vec::from_iter(running.values().map(|task| task.status.borrow().clone()));
        shared.sources.send_replace(all);
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// The jobs that may read their topics.
async fn wanted(shared: &Shared) -> BTreeMap<u32, TopicReader> {
    let namespaces = shared.directory.borrow().namespaces();
    if namespaces.iter().all(|namespace| namespace.kafka_topics.is_none()) {
        return BTreeMap::new();
    }
    let Some(state) = shared.peek(|node| node.state().clone()).await else {
        return BTreeMap::new();
    };
    let all = tokio::task::spawn_blocking(move || duely_core::topic_readers(&state)).await;
    let allowed = all.unwrap_or_default().into_iter().filter(|reader| reader.is_allowed);
    allowed.map(|reader| (reader.job, reader)).collect()
}

fn start(
    shared: &Arc<Shared>,
    tasks: &Supervisor,
    limits: &Arc<Limits>,
    source: TopicReader,
) -> Running {
    let (own, _task) = tasks.group();
    let (topic, since_us) = (source.topic.clone(), source.since_us);
    let (reader, status) = reader::JobReader::new(shared.clone(), limits.clone(), source);
    own.task("the reader of a job's topic", reader.run());
    Running { topic, since_us, status, _task }
}
