//! The core as transcripts: commands and time go in, and records come out.

mod ahead;
mod amendments;
mod attempts;
mod backfill;
mod damage;
mod editing;
mod explanations;
mod flow;
mod follow_ups;
mod forged;
mod gates;
mod holes;
mod leadership;
mod maps;
mod namespaces;
mod operating;
mod placement;
mod policies;
mod quotas;
mod regressions;
mod results;
mod rig;
mod schedules;
mod shards;
mod steps;
mod submissions;
