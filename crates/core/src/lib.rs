//! The scheduler as a pure state machine: no I/O, no clock, no unseeded randomness.
//!
//! - [`State`] is what the journal says. It changes only by applying events, on every master alike.
//! - [`Leader`] decides, by routing inputs and the time to its subjects. Each subject has a folder,
//!   and owns what it derives from the state. None of that is stored.
//! - [`Node`] is one master's part in one partition: it follows the journal, takes and loses the
//!   lead, and holds effects back until what they rest on is committed.
//!
//! No modules import each other in a circle. `docs/architecture.md` gives their order.

mod ahead;
mod alerts;
mod applies;
mod attempts;
mod backups;
mod bodies;
mod checks;
mod command;
mod conditions;
mod context;
mod declarations;
mod dispatch;
mod formats;
mod gates;
mod io;
mod jobs;
mod leader;
mod liveness;
mod node;
mod operator;
mod placement;
mod queues;
mod ranks;
mod records;
mod refusal;
mod runs;
mod schedules;
mod snapshot;
mod state;
mod steps;
mod submissions;
mod tasks;
mod tenants;
mod time;
mod triggers;
mod trim;
mod turns;
mod view;
mod vigil;
mod want;
mod words;
mod workers;

pub use ahead::FORESIGHT;
pub use applies::ApplyStep;
pub use backups::backup_records;
pub use command::AccessChange;
pub use command::{
    AlertTry, CheckedApply, Command, Finished, LeftOut, Reply, TopicRecords, TopicRestart,
};
pub use formats::DIRECT_WORKERS;
pub use io::{AlertConfig, Config, Effect, Input, InputTopic, LinkId, Notice, Probe, RequestId};
pub use jobs::ApplyBasis;
pub use leader::Leader;
pub use node::Node;
pub use operator::{Amendment, Baseline, NextStep};
pub use records::{count_cancelled, finished_steps, finished_tasks};
pub use refusal::{Refusal, RefusalKind};
pub use snapshot::{Snapshot, SnapshotError, SnapshotReader};
pub use state::{Counts, Directory, State};
pub use steps::signals::signal_after_end;
pub use tenants::NamespaceChange;
pub use tenants::credentials::{Credential, USE_WRITTEN_EVERY_US, credential};
pub use tenants::credentials::{count_expiring, expiring};
pub use tenants::tokens::ADMIN_TOKEN_NAME;
pub use time::Now;
pub use triggers::topics::{TopicReader, topic_readers};
pub use trim::{TopicOffsets, Trimmer};
pub use view::alerts::alert_route_finding;
pub use view::graph::graph;
pub use view::labels::{jobs_to_pause, labelled_jobs, list_labels};
pub use view::paging::{Chosen, ListedRun, RunCursor};
pub use view::steps::{
    RecordedSteps, attempt_namespace, list_approvals, list_steps, recorded_steps,
};
pub use view::upcoming::list_upcoming;
pub use view::webhooks::{webhook, webhooks};
pub use view::{Fanout, HeldRuns};
pub use vigil::{Contact, Duty, Lapse, PING_EVERY, PING_OVERDUE, Sight, Testimony, Verdict, Vigil};
pub use want::Want;
