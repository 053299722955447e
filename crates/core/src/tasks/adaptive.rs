//! Limits that adapt: down by a quarter when throttled, and up by one for each round of successes.
//!
//! Only an attempt that started after the last fall counts. The ones before it met the old value,
//! so a whole round that fails together lowers the limit once. The time of that fall is journalled
//! with the value, so this holds across a failover too.

use std::collections::BTreeMap;

use duely_proto::store::StoredLimit;
use duely_proto::store::event::Kind;

use super::entries::Entries;
use crate::context::{Change, Context};
use crate::gates::{GateKey, Gates};
use crate::state::{Name, TaskRef};
use crate::time::{Mono, Span, Time};

/// Counting a limit's running tasks takes a look at each, so it is done no more often than this.
const BETWEEN_COUNTS: Span = Span::millis(5);

/// What each adaptive limit has seen since its value last changed, by namespace and name.
#[derive(Default)]
pub(super) struct Rounds(BTreeMap<(Name, Name), Round>);

#[derive(Default)]
struct Round {
    successes: u32,
    /// Three quarters of its permits have been running at once. A limit that something else keeps
    /// from filling, such as a want of slots, has shown nothing about a higher value.
    was_used: bool,
    next_count: Option<Mono>,
}

impl Rounds {
    pub fn forget(&mut self, namespace: &Name, name: &Name) {
        self.0.remove(&(namespace.clone(), name.clone()));
    }

    /// Takes the end of an attempt that was `granted` then, and still holds its permit.
    pub fn take(
        &mut self,
        cx: &mut Context,
        (entries, gates): (&Entries, &Gates),
        (at, granted): (TaskRef, Time),
        was_throttled: bool,
    ) -> Option<()> {
        let (key, limit) = entries.get(&at)?.gates.iter().find_map(|key| match key {
            GateKey::Limit(limit) => Some((key, limit)),
            _ => None,
        })?;
        let (namespace, name) = (limit.namespace.clone(), limit.name.clone());
        let adaptive = cx.state().adaptive_limit(&namespace, &name)?;
        let (value, now) = (cx.state().limit(&namespace, &name)?, cx.wall());
        // Times that lie ahead are from before the clock stepped back.
        if granted > now || (granted..=now).contains(&adaptive.fell) {
            return None;
        }
        let round = self.0.entry((namespace.clone(), name.clone())).or_default();
        let (next, fell) = if was_throttled {
            *round = Round::default();
            ((value - value.div_ceil(4)).max(adaptive.range.min), now)
        } else {
            round.successes = round.successes.saturating_add(1);
            if !round.was_used && round.next_count.is_none_or(|next| next <= cx.mono()) {
                let holders = gates.usage(key)?.holders.iter().filter_map(|at| entries.get(at));
                let running =
                    holders.filter(|it| it.is_under_way() && it.rank.since <= now).count();
                round.was_used = running * 4 >= value as usize * 3;
                round.next_count = Some(cx.mono() + BETWEEN_COUNTS);
            }
            let rises = round.was_used && round.successes >= value && value < adaptive.range.max;
            (value + u32::from(rises), adaptive.fell)
        };
        if next != value {
            cx.record(Kind::LimitSet(StoredLimit {
                namespace: namespace.to_string(),
                name: name.to_string(),
                value: Some(next),
                adaptive: Some(adaptive.range),
                fell_us: fell.0,
            }));
            *round = Round::default();
            cx.announce(Change::LimitSet { namespace, name });
        }
        Some(())
    }
}
