//! The scheduler as a pure state machine: no I/O, no clock, no unseeded randomness.
//!
//! - [`State`] is what the journal says. It changes only by applying events, on every master alike.
//! - [`Leader`] decides: it turns inputs and the time into events. Its timers, gates and ready
//!   lines are derived from the state when it takes over, and are never stored.
//! - [`Node`] is one master's part in one partition: it follows the journal, takes and loses the
//!   lead, and holds effects back until what they rest on is committed.

mod command;
mod io;
mod leader;
mod line;
mod node;
mod snapshot;
mod state;
mod term;
mod view;
mod words;

pub use command::{CheckedApply, Command, Finished, LeftOut, Refusal, RefusalKind, Reply};
pub use io::{Config, Effect, Input, InputTopic, LinkId, Notice, Now, Probe, RequestId};
pub use leader::{FORESIGHT, Leader};
pub use node::Node;
pub use snapshot::{Snapshot, SnapshotError, SnapshotReader};
pub use state::{Directory, State};
pub use view::{Counts, Fanout, count_cancelled, finished_tasks, matches_filter};
