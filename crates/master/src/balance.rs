//! Spreads the leaders of several partitions evenly over the live masters.
//!
//! All of this is preference. Who leads is still settled by the key and the barrier.

use std::collections::BTreeMap;
use std::time::Duration;

use duely_backend::{Backend, Result};
use duely_proto::wire::MasterInfo;
use prost::Message;
use tokio::time::sleep;

use crate::{Master, presence};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Longer than a dead master stays listed.
const LEASE_OVER: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Who holds which leader key, by master id.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spread {
    masters: Vec<u64>,
    holders: Vec<Option<u64>>,
}

impl Spread {
    pub async fn read(backend: &Backend, partitions: u32) -> Result<Self> {
        let names = &backend.names;
        let prefix = names.leaders();
        let (masters, keys) =
            tokio::try_join!(presence::masters(backend), backend.coordinator.list(&prefix))?;
        let holder = |p| {
            let entry = keys.iter().find(|entry| entry.key == names.leader(p))?;
            MasterInfo::decode(&entry.value[..]).ok().map(|holder| holder.id)
        };
        Ok(Self {
            masters: masters.iter().map(|master| master.id).collect(),
            holders: (0..partitions).map(holder).collect(),
        })
    }

    fn loads(&self) -> BTreeMap<u64, usize> {
        let load = |id| self.holders.iter().filter(|holder| **holder == Some(id)).count();
        self.masters.iter().map(|id| (*id, load(*id))).collect()
    }

    /// Who should take a free partition: free ones go, in order, each to the least loaded master.
    pub fn preferred(&self, partition: u32) -> Option<u64> {
        let mut loads = self.loads();
        let mut preferred = None;
        for _ in self.holders[..=partition as usize].iter().filter(|holder| holder.is_none()) {
            let (id, load) = loads.iter_mut().min_by_key(|(_, load)| **load)?;
            *load += 1;
            preferred = Some(*id);
        }
        preferred
    }

    /// Whether a master that is still listed has lost all its keys. It is probably dead.
    fn has_ousted_since(&self, before: &Spread) -> bool {
        let is_ousted = |id: &u64| self.masters.contains(id) && !self.holders.contains(&Some(*id));
        before.holders.iter().flatten().any(is_ousted)
    }

    /// A partition that this master should hand over. Only the busiest does, one at a time.
    fn surplus(&self, me: u64) -> Option<usize> {
        let loads = self.loads();
        let (busiest, most) = loads.iter().max_by_key(|(_, load)| **load)?;
        let uneven = *busiest == me && *most >= loads.values().min()? + 2;
        let settled = self.holders.iter().all(Option::is_some);
        self.holders.iter().rposition(|holder| *holder == Some(me)).filter(|_| uneven && settled)
    }
}

/// Hands partitions over while this master has more than its share.
pub(crate) async fn run(master: Master) {
    let partitions = master.partitions();
    let (mut pause, mut handed, mut last) = (CHECK_EVERY, None, Spread::default());
    let mut trouble = master.trouble("read from etcd how the leaders are spread");
    loop {
        sleep(pause).await;
        let read = Spread::read(master.backend(), partitions.len() as u32).await;
        let Ok(spread) = read.map_err(|error| trouble.failed(error)) else { continue };
        trouble.succeeded();
        if spread.has_ousted_since(&std::mem::replace(&mut last, spread.clone())) {
            pause = LEASE_OVER;
            continue;
        }
        let surplus = spread.surplus(master.me().id).filter(|_| master.readiness().is_ok());
        // A partition that came back was offered to a master that cannot lead. Each try costs a
        // short gap, so try less and less often.
        let came_back = surplus.is_some() && surplus == handed;
        pause = if came_back { (pause * 4).min(LONGEST_PAUSE) } else { CHECK_EVERY };
        handed = surplus;
        if let Some(partition) = surplus {
            tracing::info!(partition, "handing a partition over, to spread the leaders evenly");
            partitions[partition].hand_over().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(masters: &[u64], holders: &[u64]) -> Spread {
        let holders = holders.iter().map(|id| (*id != 0).then_some(*id)).collect();
        Spread { masters: masters.into(), holders }
    }

    #[test]
    fn free_partitions_go_to_the_least_loaded() {
        let spread = spread(&[1, 2], &[1, 0, 1, 0, 0, 0]);
        assert_eq!([1, 3, 4, 5].map(|p| spread.preferred(p).unwrap()), [2, 2, 1, 2]);
    }

    #[test]
    fn a_listed_master_that_has_lost_all_its_keys_was_ousted() {
        let before = spread(&[1, 2], &[1, 2, 2]);
        assert!(spread(&[1, 2], &[2, 2, 2]).has_ousted_since(&before));
        assert!(!spread(&[2], &[2, 2, 2]).has_ousted_since(&before));
        assert!(!spread(&[1, 2, 3], &[1, 2, 3]).has_ousted_since(&before));
    }

    #[test]
    fn only_the_busiest_hands_over_and_only_when_that_evens_things() {
        assert_eq!(spread(&[1, 2], &[1, 1, 1, 2]).surplus(1), Some(2));
        assert_eq!(spread(&[1, 2], &[1, 1, 1, 2]).surplus(2), None);
        assert_eq!(spread(&[1, 2], &[1, 1, 2]).surplus(1), None);
        assert_eq!(spread(&[1, 2], &[1, 1, 1, 0]).surplus(1), None);
        let tied = spread(&[1, 2, 3], &[1, 1, 2, 2]);
        assert_eq!((tied.surplus(1), tied.surplus(2)), (None, Some(3)));
    }
}
