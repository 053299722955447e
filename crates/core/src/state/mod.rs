//! What the journal says, as of some point in it.
//!
//! Every collection shares structure with its clones, so a clone costs nothing. That is how a
//! snapshot or a long listing works off the scheduling path, and how a leader drops what it had
//! decided but not committed.

mod apply;
mod apply_restore;
mod apply_runs;
mod definition;
mod directory;
mod edit;
mod ids;
mod job;
mod keys;
mod load;
pub(crate) mod outputs;
mod partial;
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
pub(crate) use apply_restore::FORMER_WORKER;
pub(crate) use definition::Definition;
pub use directory::Directory;
pub(crate) use ids::{JobId, Name, TaskRef, WorkerId};
pub(crate) use job::Job;
pub(crate) use load::load_chunk;
pub(crate) use partial::{Partial, Restoring};
pub use root::State;
pub(crate) use run::{Progress, Run, Stopping, lock_of};
pub(crate) use stage::Stage;
pub use tenant::Counts;
pub(crate) use uses::{Use, follow_ups};
pub(crate) use worker::Worker;
