//! A real worker on the embedded back end, with real processes and loopback servers. The test
//! plays the leader, so it can grant anything and fail at any moment.

mod detached;
mod http;
mod kit;
mod large;
mod leader;
mod link;
mod processes;
mod rig;
mod sdk;
mod steps;
