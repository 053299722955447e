//! One level: the heads of its slots' lists, by tick. A tick is a time divided by the slot width.

use std::collections::BTreeMap;

use crate::slab::NIL;

pub(crate) struct Level {
    /// Microseconds a slot.
    width: i64,
    /// How long before a slot's start all of it fits in the level below.
    lead: i64,
    /// The lowest tick that the level takes.
    base: i64,
    /// The lowest tick that has entries.
    first: Option<i64>,
    slots: Slots,
}

enum Slots {
    /// Covers the ticks from `base`, one a slot; `occupied` has a bit for each slot.
    Ring { heads: Box<[u32]>, occupied: Box<[u64]> },
    /// Covers every tick from `base` on.
    Ordered(BTreeMap<i64, u32>),
}

impl Level {
    pub fn ring(slots: usize, width: i64, lead: i64) -> Self {
        let slots = Slots::Ring {
            heads: vec![NIL; slots].into(),
            occupied: vec![0; slots.div_ceil(64)].into(),
        };
        Level { width, lead, base: 0, first: None, slots }
    }

    pub fn overflow(width: i64, lead: i64) -> Self {
        Level { width, lead, base: 0, first: None, slots: Slots::Ordered(BTreeMap::new()) }
    }

    pub fn tick(&self, at: i64) -> i64 {
        at.div_euclid(self.width)
    }

    pub fn has_passed(&self, tick: i64) -> bool {
        tick < self.base
    }

    pub fn covers(&self, tick: i64) -> bool {
        (self.base..self.end()).contains(&tick)
    }

    fn end(&self) -> i64 {
        match &self.slots {
            Slots::Ring { heads, .. } => self.base + heads.len() as i64,
            Slots::Ordered(_) => i64::MAX,
        }
    }

    pub fn first(&self) -> Option<i64> {
        self.first
    }

    /// No entry of this level is earlier than this.
    pub fn start(&self) -> Option<i64> {
        Some(self.first?.saturating_mul(self.width))
    }

    /// When the first slot should begin to move down.
    pub fn cascade_at(&self) -> Option<i64> {
        Some(self.start()?.saturating_sub(self.lead))
    }

    /// Gives up the empty slots that end by `below`, the time up to which the level below takes
    /// entries, and returns that time for this level. An empty level also turns backwards.
    pub fn turn(&mut self, below: i64) -> i64 {
        let target = self.tick(below);
        self.base = match self.first {
            Some(first) => self.base.max(target.min(first)),
            None => target,
        };
        self.end().saturating_mul(self.width)
    }

    pub fn head(&self, tick: i64) -> u32 {
        match &self.slots {
            Slots::Ring { heads, .. } => heads[slot_of(tick, heads.len())],
            Slots::Ordered(heads) => heads.get(&tick).copied().unwrap_or(NIL),
        }
    }

    /// Stores the head of a covered tick's list; `NIL` empties the slot.
    pub fn set_head(&mut self, tick: i64, head: u32) {
        match &mut self.slots {
            Slots::Ring { heads, occupied } => {
                let slot = slot_of(tick, heads.len());
                heads[slot] = head;
                occupied[slot / 64] &= !(1 << (slot % 64));
                occupied[slot / 64] |= u64::from(head != NIL) << (slot % 64);
            }
            Slots::Ordered(heads) if head == NIL => drop(heads.remove(&tick)),
            Slots::Ordered(heads) => drop(heads.insert(tick, head)),
        }
        if head != NIL {
            self.first = Some(self.first.map_or(tick, |first| first.min(tick)));
        } else if self.first == Some(tick) {
            self.first = self.occupied_from(tick);
        }
    }

    fn occupied_from(&self, tick: i64) -> Option<i64> {
        match &self.slots {
            Slots::Ring { heads, occupied } => {
                let from = slot_of(tick, heads.len());
                let slot = next_bit(occupied, from).or_else(|| next_bit(occupied, 0))?;
                Some(tick + ((slot + heads.len() - from) % heads.len()) as i64)
            }
            Slots::Ordered(heads) => heads.keys().next().copied(),
        }
    }
}

fn slot_of(tick: i64, slots: usize) -> usize {
    tick.rem_euclid(slots as i64) as usize
}

fn next_bit(words: &[u64], from: usize) -> Option<usize> {
    words.iter().enumerate().skip(from / 64).find_map(|(index, &word)| {
        let word = if index == from / 64 { word & (u64::MAX << (from % 64)) } else { word };
        (word != 0).then(|| index * 64 + word.trailing_zeros() as usize)
    })
}
