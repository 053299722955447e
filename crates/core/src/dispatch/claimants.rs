//! The workers that have a link, and so can claim.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use duely_proto::wire::Claim;

use crate::io::LinkId;
use crate::placement::Class;
use crate::queues::QueueId;
use crate::state::WorkerId;
use crate::time::Mono;

pub(super) type Claimants = BTreeMap<WorkerId, Claimant>;

pub(super) struct Claimant {
    pub link: LinkId,
    pub queue: QueueId,
    /// Claims that have had no answer. A direct worker's stand here until there is a task.
    pub claims: VecDeque<Claim>,
    /// What it was last offered over the link, until it answers.
    pub offered: Vec<(Arc<Class>, u32)>,
    pub offered_at: Mono,
}

impl Claimant {
    pub fn new(link: LinkId, queue: QueueId) -> Claimant {
        let (claims, offered) = <_>::default();
        Claimant { link, queue, claims, offered, offered_at: Mono::LONG_AGO }
    }

    /// Takes out a standing claim for a task. A fast task leaves the others' slots free if it can.
    pub fn take_standing(&mut self, is_fast: bool) -> Option<Claim> {
        let position = |fast_only| self.claims.iter().position(|it| it.fast_only == fast_only);
        let position = is_fast.then(|| position(true)).flatten().or_else(|| position(false))?;
        self.claims.remove(position)
    }
}
