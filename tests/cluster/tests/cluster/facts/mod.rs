//! Events, dependencies, branches, deadlines and limits by key.

mod branches;
mod collecting;
mod deadlines;
mod events;
mod exactly_once;
mod finding;
mod keys;
mod lists;
mod needs;
mod nightly_report;
mod rerun;
mod routes;
mod sections;
mod senders;
mod topics;
mod webhooks;
