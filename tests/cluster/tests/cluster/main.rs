//! The real programs on real etcd and Kafka, judged by what the jobs themselves write.

mod access;
mod api;
mod cli;
mod corruption;
mod everyday;
mod failover;
mod history;
mod incidents;
mod jobs_as_code;
mod monitoring;
mod one_offs;
mod outage;
mod recovery;
mod run_life;
mod schedules;
mod spread;
mod ticks;
mod workers;
