//! One partition on one master: a scheduling thread, and the duties that feed it and act for it.
//!
//! | Module | Duty | Runs on |
//! |---|---|---|
//! | `scheduler`, `effects` | steps the core and carries out its effects | every master |
//! | `inbox`, `requests` | brings the core what others ask of it | every master |
//! | `journal`, `catalog` | loads a snapshot, then follows the journal | every master |
//! | `election` | campaigns, resigns, and watches the scheduling thread | every master |
//! | `standby`, `takeovers` | watches the key's holder, and tells why it took the lead | every master |
//! | `topics` | notices a topic that is deleted or made anew | every master |
//! | `feed` | reads `results` and `submit` | the leader |
//! | `leader_tasks` | reads the roster, and publishes rejects | the leader |
//! | `sources` | reads the users' topics that trigger jobs | the leader |
//! | `upstream` | looks in history for the runs that others need | the leader |
//! | `masters` | lists the live masters, until the format is the newest | the leader |
//! | `renewal` | writes old bodies again, so that the journal can be trimmed | the leader |
//! | `map_indexes` | serves maps while history is far behind | the leader |
//! | `dispatch` | creates queues' topics and publishes their events | the leader |
//! | `finished` | publishes finished runs, if asked to | the leader; every master follows it |
//! | `snapshots`, `trim` | writes snapshots, and drops what they make needless | the leader |

mod catalog;
mod dispatch;
mod effects;
mod election;
mod feed;
mod finished;
mod floor;
mod inbox;
mod journal;
mod leader_tasks;
mod map_indexes;
mod masters;
mod notices;
mod probe;
mod renewal;
mod requests;
mod scheduler;
mod snapshots;
mod sources;
mod standby;
mod stats;
mod takeovers;
#[cfg(test)]
mod tests;
mod topics;
mod trim;
mod upstream;
mod void_tickets;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use duely_backend::{Backend, Error, LeaseId, Offsets};
use duely_core::{Config, Directory, Input, InputTopic, Node};
use duely_history::History;
use duely_proto::fence::Hole;
use duely_proto::wire::MasterInfo;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use inbox::{FromLink, LinkSender};
pub(crate) use map_indexes::MapIndex;
pub(crate) use requests::RunEnd;
pub(crate) use sources::SourceStatus;
pub use stats::Stats;

use crate::continuity::history_dir;
use crate::master::Host;
use crate::recovery::Action;
use crate::supervisor::Supervisor;
use inbox::Inbox;
use map_indexes::MapIndexes;
use notices::Notices;
use takeovers::Takeovers;

/// Why links are closed at the end of a term.
pub(crate) const DEPOSED: &str = "this master no longer leads";
/// Requests under way in one partition. More wait for their turn.
const MAX_REQUESTS: usize = 4096;
/// The pause before a failed call to Kafka or etcd is made again.
const RETRY: Duration = Duration::from_millis(250);
/// How long a reader's thread waits for records before it checks whether it should end.
const POLL: Duration = Duration::from_millis(250);

/// Who leads a partition, by the last barrier that this master has read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Leadership {
    /// It may have died since. `None` when nobody is known to lead.
    pub leader: Option<MasterInfo>,
    /// The epoch of that barrier.
    pub epoch: u64,
    /// Whether this master leads.
    pub leading: bool,
}

/// One partition, as this master has it. Clones share it.
#[derive(Clone)]
pub struct Partition(Arc<Shared>);

struct Shared {
    number: u32,
    host: Arc<Host>,
    supervisor: Supervisor,
    inbox: Inbox,
    history: History,
    map_indexes: MapIndexes,
    history_floor: watch::Sender<floor::Floor>,
    finished: finished::Progress,
    stats: Stats,
    notices: Notices,
    requests: Arc<Semaphore>,
    leadership: watch::Sender<Leadership>,
    directory: watch::Sender<Directory>,
    /// The journal's format, by this master's state.
    format: AtomicU32,
    /// Where the journal ended when its reader last began.
    catch_up_to: AtomicI64,
    /// What keeps the state from having all of the journal.
    hole: watch::Sender<Option<Hole>>,
    /// Why this master last stopped leading, or did not begin.
    last_step_down: watch::Sender<Option<String>>,
    /// How often a topic was found missing or shorter than before.
    topics_lost: AtomicU64,
    inputs: [feed::Progress; 2],
    /// How the jobs' topics were being read, when this master last led.
    sources: watch::Sender<Vec<SourceStatus>>,
    /// The scheduling thread's rounds so far, for the watchdog.
    rounds: AtomicU64,
    hung: AtomicBool,
    /// This master holds the leader key, or is asking for it.
    candidate: AtomicBool,
    /// When the position on the journal last changed, on the monotonic clock.
    journal_moved: AtomicI64,
    /// The id of the key's last other holder, if it was not answering; else 0.
    unanswering: AtomicU64,
    takeovers: Takeovers,
    /// The core will never lead again.
    stopped: CancellationToken,
}

impl Partition {
    pub(crate) fn start(
        host: Arc<Host>,
        number: u32,
        dir: &Path,
        lease: watch::Receiver<Option<LeaseId>>,
        supervisor: &Supervisor,
    ) -> anyhow::Result<Self> {
        let settings = &host.settings;
        let config = Config {
            partition: number,
            partitions: host.partitions,
            me: host.me.clone(),
            key_window: settings.key_window.as_micros() as i64,
            max_pending_runs: settings.max_pending_runs,
            max_pending_bytes: settings.max_pending_bytes,
            max_queues: settings.max_queues,
            max_clock_skew: settings.max_clock_skew.as_micros() as i64,
            earlier_workers_are_dead: settings.workers_share_process,
            skip_holes: skipped_records(&host, number).map(|offset| offset as i64).collect(),
            has_admin_token: settings.api.has_admin_token(),
            alerts: settings.observe.for_core(),
            ..Config::default()
        };
        let node = Node::new(config, rand::random(), None);
        let retention = duely_history::Settings {
            run_retention: settings.history_retention,
            max_bytes: settings.history_max_bytes,
            is_published: settings.finished_topic,
            log_retention: settings.log_retention,
            ..Default::default()
        };
        let dir = history_dir(dir, number);
        let map_indexes = MapIndexes::new(&dir, host.backend.clone(), number);
        let history = History::start_keeping(dir, host.backend.clone(), number, retention)?;
        let (inbox, receivers) = inbox::inbox();
        let (notices, lines) = Notices::channel();
        let shared = Arc::new(Shared {
            number,
            host,
            supervisor: supervisor.clone(),
            inbox,
            history,
            map_indexes,
            history_floor: watch::Sender::default(),
            finished: <_>::default(),
            stats: Stats::default(),
            notices,
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            leadership: watch::Sender::default(),
            directory: watch::Sender::new(node.state().directory().clone()),
            format: AtomicU32::new(node.state().format()),
            catch_up_to: AtomicI64::new(i64::MAX),
            hole: watch::Sender::default(),
            last_step_down: watch::Sender::default(),
            topics_lost: AtomicU64::new(0),
            inputs: <_>::default(),
            sources: watch::Sender::default(),
            rounds: AtomicU64::new(0),
            hung: AtomicBool::new(false),
            candidate: AtomicBool::new(false),
            journal_moved: AtomicI64::new(0),
            unanswering: AtomicU64::new(0),
            takeovers: Takeovers::default(),
            stopped: CancellationToken::new(),
        });
        supervisor.task("the log", notices::log(shared.clone(), lines));
        supervisor.task("the watch on topics", topics::watch(shared.clone()));
        let election = election::start(&shared, lease);
        let runner = effects::EffectRunner::start(&shared, election);
        scheduler::start(&shared, node, receivers, runner);
        journal::start(&shared);
        snapshots::start(&shared);
        finished::start(&shared);
        Ok(Self(shared))
    }

    /// From 0.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// Follows who leads.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.0.leadership.subscribe()
    }

    /// This master's index of finished runs and logs.
    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// While history is far behind, an index that has the maps from `floor` on. No run has items
    /// before `oldest`.
    pub(crate) async fn map_index(&self, floor: i64, oldest: i64) -> Option<Arc<MapIndex>> {
        self.0.map_indexes.find(&self.0.history, floor, oldest).await
    }

    /// What `--history-max-bytes` must leave.
    pub(crate) fn history_floor(&self) -> floor::Floor {
        *self.0.history_floor.borrow()
    }

    /// How the topic of finished runs is doing, if this master has one.
    pub(crate) fn finished(&self) -> Option<&finished::Progress> {
        self.0.host.settings.finished_topic.then_some(&self.0.finished)
    }

    /// The next offset to read on the journal. All that this master has answered lies before it.
    pub(crate) fn position(&self) -> i64 {
        self.0.position()
    }

    /// How the reading of each job's Kafka topic is going. Empty unless this master leads.
    pub(crate) fn sources(&self) -> Vec<SourceStatus> {
        let leads = self.0.leadership.borrow().leading;
        if leads { self.0.sources.borrow().clone() } else { Vec::new() }
    }

    /// The counters for metrics.
    pub fn stats(&self) -> &Stats {
        &self.0.stats
    }

    /// Whether the state has all that the journal held when this master began to read it.
    pub fn has_caught_up(&self) -> bool {
        self.0.has_caught_up()
    }

    /// Waits until the state has all that the journal holds now. A leader's has.
    pub(crate) async fn read_to_end(&self) {
        let (backend, leads) = (self.0.backend(), self.0.leadership.borrow().leading);
        if !leads
            && backend.health().kafka.is_none()
            && let Ok(extent) = backend.topics.offsets(&backend.names.journal(self.number())).await
        {
            while self.0.position() < extent.end as i64 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }

    pub(crate) fn directory(&self) -> watch::Receiver<Directory> {
        self.0.directory.subscribe()
    }

    pub(crate) fn readiness(&self) -> Result<(), String> {
        let number = self.number();
        if self.0.hung.load(Relaxed) {
            return Err(format!("the scheduling loop of partition {number} is stuck"));
        }
        if let Some(hole) = *self.0.hole.borrow() {
            return Err(journal::explain(&self.0, hole));
        }
        match self.0.catch_up_to.load(Relaxed) {
            i64::MAX => Err(format!("loading the snapshot of partition {number}")),
            end => match end - self.0.position() {
                left @ 1.. => {
                    Err(format!("reading the journal of partition {number}: {left} records to go"))
                }
                _ => Ok(()),
            },
        }
    }

    /// Why this master last stopped leading or did not begin. `None` while it leads.
    pub(crate) fn last_step_down(&self) -> Option<String> {
        self.0.last_step_down.borrow().clone().filter(|_| !self.0.leadership.borrow().leading)
    }

    pub(crate) fn takeovers(&self) -> &Takeovers {
        &self.0.takeovers
    }

    /// Whether this leader had stopped answering when it was last watched.
    pub(crate) fn is_unanswering(&self, leader: &MasterInfo) -> bool {
        self.0.unanswering.load(Relaxed) == leader.id
    }

    /// Whether this master leads. If it holds the key and is about to, this waits a moment, which
    /// spares a worker that saw the key a round of backing off.
    pub(crate) async fn leads_soon(&self) -> bool {
        let mut leadership = self.leadership();
        if self.0.candidate.load(Relaxed) {
            let leading = leadership.wait_for(|now| now.leading);
            let _ = tokio::time::timeout(Duration::from_secs(1), leading).await;
        }
        leadership.borrow().leading
    }

    pub(crate) async fn link(&self, event: FromLink) {
        self.0.inbox.links.send(event).await;
    }

    /// Commits what is decided, and gives the key up for another master to take.
    pub(crate) async fn hand_over(&self) {
        self.0.inbox.control.send(Input::Yield).await;
    }

    /// Like [`hand_over`](Self::hand_over), for good. Returns when the commit has been seen.
    pub(crate) async fn stop(&self) {
        self.0.inbox.control.send(Input::Stop).await;
        self.0.stopped.cancelled().await;
    }
}

/// The offsets of the journal's damaged records that `--recover` names.
fn skipped_records(host: &Host, partition: u32) -> impl Iterator<Item = u64> {
    let all = host.settings.recover.iter();
    all.filter(move |it| (it.action, it.partition) == (Action::SkipRecord, partition))
        .map(|it| it.number)
}

impl Shared {
    fn progress(&self, input: InputTopic) -> &feed::Progress {
        &self.inputs[input as usize]
    }

    fn backend(&self) -> &Backend {
        &self.host.backend
    }

    fn position(&self) -> i64 {
        self.stats.journal_offset.load(Relaxed)
    }

    /// Whether this master should stand for election.
    fn is_fit(&self) -> bool {
        !self.hung.load(Relaxed) && !self.host.stopping.is_cancelled()
    }

    fn has_caught_up(&self) -> bool {
        self.position() >= self.catch_up_to.load(Relaxed) && self.hole.borrow().is_none()
    }

    /// A topic's extent, however long Kafka takes to answer.
    async fn extent(&self, topic: &str) -> Offsets {
        let mut trouble = self.host.trouble(format!("measure {topic}"));
        loop {
            match self.backend().topics.offsets(topic).await {
                Ok(extent) => {
                    trouble.succeeded();
                    return extent;
                }
                // The watch on topics says so, and what to do.
                Err(Error::NoTopic { .. }) => trouble.succeeded(),
                Err(error) => trouble.failed(error),
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
