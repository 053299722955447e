//! What the journal says, as of some point in it.
//!
//! Every collection shares structure with its clones, so a clone costs nothing. That is how a
//! snapshot or a long listing works off the scheduling path, and how a leader drops what it had
//! decided but not committed.

mod apply;
mod apply_runs;
mod definition;
mod directory;
mod edit;
mod ids;
mod job;
mod keys;
pub(crate) mod outputs;
mod results;
mod root;
mod run;
mod stage;
mod table;
mod tenant;
mod uses;
mod version;
mod worker;

pub(crate) use apply::{apply, apply_batch};
pub(crate) use apply_runs::add_run;
pub(crate) use definition::Definition;
pub use directory::Directory;
pub(crate) use ids::{JobId, Name, TaskRef, WorkerId};
pub(crate) use job::Job;
pub use root::State;
pub(crate) use run::{Progress, Run, Stopping, lock_of};
pub(crate) use stage::Stage;
pub use tenant::Counts;
pub(crate) use uses::{Use, follow_ups};
pub(crate) use version::Version;
pub(crate) use worker::Worker;
