//! What the journal says, as of some point in it.
//!
//! Every collection shares structure with its clones, so a clone costs nothing. That is how a
//! snapshot or a long listing works off the scheduling path, and how a leader drops what it had
//! decided but not committed.

mod agenda;
mod alerts;
mod apply;
mod apply_facts;
mod apply_jobs;
mod apply_renames;
mod apply_restore;
mod apply_runs;
mod apply_staging;
mod apply_steps;
mod applying;
mod branches;
mod counting;
mod deadlines;
mod definition;
mod directory;
mod edit;
mod ids;
mod job;
mod job_edit;
mod keys;
pub(crate) mod labels;
mod lines;
mod load;
pub(crate) mod outputs;
mod packing;
mod partial;
mod progress;
mod results;
mod root;
mod run;
mod stage;
mod steps;
mod table;
mod tenant;
mod uses;
mod version;
mod worker;

pub(crate) use agenda::TAKEOVER_SLICE;
pub(crate) use alerts::{AlertBook, AlertKey};
pub(crate) use apply::{apply, apply_batch};
pub(crate) use apply_restore::FORMER_WORKER;
pub(crate) use branches::Readiness;
pub(crate) use counting::pack_again;
pub(crate) use definition::Definition;
pub use directory::Directory;
pub(crate) use ids::{JobId, Name, TaskRef, WorkerId};
pub(crate) use job::Job;
pub(crate) use lines::{Lines, Owner, Place, QueueName};
pub(crate) use load::load_chunk;
pub(crate) use partial::{Partial, Restoring};
pub(crate) use progress::{Progress, Stopping};
pub use root::State;
pub(crate) use run::{Run, lock_of};
pub(crate) use stage::Stage;
pub(crate) use steps::Steps;
pub(crate) use table::Table;
pub use tenant::Counts;
pub(crate) use uses::{Use, upstream_jobs};
pub(crate) use worker::Worker;
