//! What runs only while this master leads: the readers of `results`, `submit` and users' topics,
//! the polls of workers and masters, the publishing of rejects, the search for upstream runs, and
//! the renewal of bodies. Dropping the [`LeaderTasks`] stops them all.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_backend::{Result, Writer};
use duely_core::{Input, InputTopic};
use duely_proto::v1::Reject;
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::DropGuard;

use super::probe::EndFinder;
use super::upstream::UpstreamFinder;
use super::{RETRY, Shared, feed, masters, renewal, sources};

const ROSTER_EVERY: Duration = Duration::from_millis(250);

pub(super) struct LeaderTasks {
    pub results_end: EndFinder,
    pub upstream: UpstreamFinder,
    rejects: Arc<Rejects>,
    _tasks: DropGuard,
}

/// The rejects to publish. The core bounds them: it takes no more submissions while too many of
/// its rejects are undelivered.
#[derive(Default)]
struct Rejects {
    waiting: std::sync::Mutex<Vec<Reject>>,
    added: Notify,
}

impl LeaderTasks {
    pub fn begin(shared: &Arc<Shared>, epoch: u64, results_from: i64, submit_from: i64) -> Self {
        let (tasks, _tasks) = shared.supervisor.group();
        let (names, p) = (&shared.backend().names, shared.number);
        feed::start(shared, &tasks, InputTopic::Results, epoch, results_from);
        feed::start(shared, &tasks, InputTopic::Submit, epoch, submit_from);

        let answer = |probe, end| Input::ResultsEnd { probe, end };
        let results_end = EndFinder::start(shared, &tasks, names.results(p), answer);
        let rejects = Arc::<Rejects>::default();
        tasks.task("the roster", poll_roster(shared.clone()));
        tasks.task("the rejects", publish_rejects(shared.clone(), rejects.clone()));
        tasks.task("the list of masters", masters::keep_listing(shared.clone()));
        tasks.task("the renewal of bodies", renewal::run(shared.clone()));
        tasks.task("the readers of jobs' topics", sources::run(shared.clone(), tasks.clone()));
        let upstream = UpstreamFinder::start(shared, &tasks);
        Self { results_end, upstream, rejects, _tasks }
    }

    pub fn reject(&self, reject: Reject) {
        self.rejects.lock().push(reject);
        self.rejects.added.notify_one();
    }
}

impl Rejects {
    fn lock(&self) -> std::sync::MutexGuard<'_, Vec<Reject>> {
        self.waiting.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

async fn poll_roster(shared: Arc<Shared>) {
    let backend = shared.backend();
    let prefix = backend.names.workers(shared.number);
    let mut ticks = interval(ROSTER_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut trouble = shared.host.trouble("list the workers in etcd, to find those that are lost");
    loop {
        ticks.tick().await;
        let listed = backend.coordinator.list(&prefix).await;
        match &listed {
            Ok(_) => trouble.succeeded(),
            Err(error) => trouble.failed(error),
        }
        let ids = listed.ok().map(|entries| {
            let id = |key: &str| u64::from_str_radix(key.strip_prefix(&prefix)?, 16).ok();
            entries.iter().filter_map(|entry| id(&entry.key)).collect()
        });
        shared.inbox.control.send(Input::Roster(ids)).await;
    }
}

async fn publish_rejects(shared: Arc<Shared>, rejects: Arc<Rejects>) {
    let topic = shared.backend().names.rejects(shared.number);
    let mut trouble = shared.host.trouble(format!("write to {topic}"));
    let mut writer = None;
    loop {
        rejects.added.notified().await;
        let waiting = std::mem::take(&mut *rejects.lock());
        // A batch fits the producer's queue, however large each reject is.
        for batch in waiting.chunks(64) {
            while let Err(error) = deliver(&shared, &mut writer, &topic, batch).await {
                trouble.failed(error);
                sleep(RETRY).await;
            }
            trouble.succeeded();
            shared.stats.rejects.fetch_add(batch.len() as u64, Relaxed);
            for reject in batch {
                shared.inbox.control.send(Input::RejectSent { offset: reject.offset }).await;
            }
        }
    }
}

/// `kept` holds the writer between batches, unless it has failed.
async fn deliver(
    shared: &Shared,
    kept: &mut Option<Arc<dyn Writer>>,
    topic: &str,
    batch: &[Reject],
) -> Result<()> {
    let writer = kept.take().map_or_else(|| shared.backend().topics.writer(), Ok)?;
    batch.iter().try_for_each(|reject| writer.send(topic, 0, &reject.encode_to_vec()))?;
    writer.flush().await?;
    *kept = Some(writer);
    Ok(())
}
