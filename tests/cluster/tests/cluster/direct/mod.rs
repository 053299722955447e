//! Direct workers on real etcd and Kafka. `tests/conformance` has the tests of each SDK.

mod access;
mod declared;
mod failover;
mod lag;
mod outages;
mod proxy;
pub mod sample;
mod upgrade;
mod why;
