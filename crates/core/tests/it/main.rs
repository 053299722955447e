//! The core as transcripts: commands and time go in, and records come out.

mod ahead;
mod flow;
mod forged;
mod leadership;
mod rig;
mod schedules;
