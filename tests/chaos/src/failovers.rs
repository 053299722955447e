//! Every change of leader, and whether a fault explains it.

use std::collections::BTreeMap;
use std::ops::Range;

use duely_proto::time::SECOND;

use crate::faults::Fault;
use crate::site::{Role, Site};

/// For how long after a fault is healed a lease may still run out, or a write be found to fail.
const AFTERMATH: i64 = 12 * SECOND;

/// A fault, the master that it struck if it is of that kind, and when, in Unix microseconds.
pub type Blow = (Fault, String, Range<i64>);

/// A master's line about taking the lead.
struct Takeover {
    time: i64,
    from: String,
    cause: String,
    line: String,
}

impl Takeover {
    fn parse(line: &str) -> Takeover {
        let field = |name: &str| {
            let value = line.split(' ').find_map(|word| word.strip_prefix(name));
            value.unwrap_or_else(|| panic!("no {name} in {line:?}")).trim_matches('"').to_owned()
        };
        let time: jiff::Timestamp = field("").parse().expect("a line begins with its time");
        let (from, cause) = (field("from="), field("cause="));
        Takeover { time: time.as_microsecond(), from, cause, line: line.into() }
    }

    /// A key is taken from its holder only for a fault of that master. Trouble with Kafka or etcd
    /// can make a leader give the key up or lose its lease, and leaves it vacant.
    fn is_explained_by(&self, (fault, master, time): &Blow) -> bool {
        use Fault::*;
        use Role::{Etcd, Kafka, Master};
        let (is_own, is_vacant) = (*master == self.from, self.cause == "vacant");
        (time.start..time.end + AFTERMATH).contains(&self.time)
            && match fault {
                KillLeader | KillGateway | CorruptIndex | StopLeader => is_own || is_vacant,
                FreezeLeader | FreezeGateway => is_vacant || (is_own && self.cause == "silent"),
                RollingRestart(_) => true,
                LoseBroker | LoseEtcdMember | KafkaDown(_) | EtcdDown(_) => is_vacant,
                Cut(Master | Kafka | Etcd, Kafka | Etcd) | Cut(Kafka | Etcd, Master) => is_vacant,
                _ => false,
            }
    }
}

/// Prints the counts, and gives the log's lines about the needless ones.
pub fn needless(site: &Site, blows: &[Blow]) -> Vec<String> {
    let (mut causes, mut needless) = (BTreeMap::<String, usize>::new(), Vec::new());
    for master in &site.masters {
        let log = master.log();
        for takeover in log.lines().filter(|it| it.contains("took the lead")).map(Takeover::parse) {
            if !blows.iter().any(|blow| takeover.is_explained_by(blow)) {
                needless.push(format!("{}: {}", master.name(), takeover.line));
            }
            *causes.entry(takeover.cause).or_default() += 1;
        }
    }
    let all: usize = causes.values().sum();
    println!("{all} failovers, by cause {causes:?}; {} were needless", needless.len());
    needless
}
