//! The core as transcripts: commands and time go in, and records come out.

mod ahead;
mod damage;
mod editing;
mod explanations;
mod flow;
mod follow_ups;
mod forged;
mod holes;
mod leadership;
mod quotas;
mod results;
mod rig;
mod schedules;
