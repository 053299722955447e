//! History on the embedded back end, fed with journals that the tests write.

mod backups;
mod bodies;
mod bytes;
mod events;
mod faults;
mod finding;
mod items;
mod latency;
mod logs;
mod namespaces;
mod retention;
mod rig;
mod runs;
mod steps;
mod trends;
mod upstream;
