//! The real programs on real etcd and Kafka, judged by what the jobs themselves write.

mod access;
mod api;
mod corruption;
mod failover;
mod history;
mod incidents;
mod monitoring;
mod outage;
mod recovery;
mod spread;
mod ticks;
mod workers;
