//! The lateness of runs with a lock, a limit, a key or shards, beside db-scheduler's on plain jobs.

use clap::ValueEnum;
use duely_harness::Cluster;

use crate::handlers::Handler;
use crate::lateness::{Load, Site};
use crate::peers::{Peer, met_or_missed};
use crate::table;

const TASKS_A_SECOND: u32 = 1_000;
/// The share of db-scheduler's p99.
const TARGET: f64 = 0.5;

/// No task has to wait for another.
#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Plain,
    /// One of 1,000 locks.
    Lock,
    /// A shared limit of 1,000.
    Limit,
    /// A concurrency and a rate for each of 1,000 keys.
    Key,
    /// Ten shards.
    Shards,
}

impl Kind {
    /// Its title, its job's fields, and a run's tasks.
    fn parts(self) -> (&'static str, &'static str, u32) {
        match self {
            Kind::Plain => ("Nothing", "", 1),
            Kind::Lock => ("A lock", "lock: 'account/{key}',", 1),
            Kind::Limit => ("A limit", "limit: db,", 1),
            Kind::Key => (
                "A key",
                "concurrency: {limit: 1, key: '{key}'}, rate: {limit: 10/s, key: '{key}'},",
                1,
            ),
            Kind::Shards => ("Ten shards", "mode: sharded, shards: 10,", 10),
        }
    }
}

/// Without the peer, there is no ratio.
pub fn compare(kinds: &[Kind], handlers: &[Handler], has_peer: bool, seconds: u32) {
    let tasks = TASKS_A_SECOND * seconds;
    let peer = has_peer.then(|| Peer::DbScheduler.best(tasks, TASKS_A_SECOND)).flatten();
    table("Runs with | Handler | p50 ms | p99 ms | db-scheduler's p99 ms | Ratio | Target");
    for handler in handlers {
        let mut site = Site::start(Cluster::new(), &[], *handler);
        site.cluster.duely(&["limit", "set", "db", "1000"]).ok();
        for kind in kinds {
            let (title, fields, tasks_a_run) = kind.parts();
            let (runs, rate) = (tasks / tasks_a_run, TASKS_A_SECOND / tasks_a_run);
            let own = site.measure(Load { fields, runs, rate, tasks_a_run });
            let beside = peer.map_or(format!("not tried | | {TARGET}"), |peer| {
                let ratio = own.p99 / peer;
                format!("{peer:.1} | {ratio:.2} | {TARGET}, {}", met_or_missed(ratio <= TARGET))
            });
            let handler = handler.title();
            println!("| {title} | {handler} | {:.2} | {:.2} | {beside} |", own.p50, own.p99);
        }
    }
}
