//! The effects that a node has ready for its caller.

use crate::context::Deferred;
use crate::io::Effect;
use crate::time::Mono;

#[derive(Default)]
pub(super) struct Effects {
    ready: Vec<Effect>,
    /// Replies that are committed, but must not go before a certain time. They outlast a term.
    delayed: Vec<(Mono, Effect)>,
}

impl Effects {
    pub fn push(&mut self, effect: Effect) {
        self.ready.push(effect);
    }

    pub fn extend(&mut self, effects: impl IntoIterator<Item = Effect>) {
        self.ready.extend(effects);
    }

    /// Takes effects that have waited for the journal to be committed up to this offset.
    pub fn release(&mut self, now: Mono, deferred: Vec<Deferred>, committed: i64) {
        for Deferred { mut effect, not_before, .. } in deferred {
            if let Effect::Reply { offset, .. } | Effect::FindUpstream { offset, .. } = &mut effect
            {
                *offset = committed;
            }
            match not_before <= now {
                true => self.ready.push(effect),
                false => self.delayed.push((not_before, effect)),
            }
        }
    }

    pub fn next_delayed(&self) -> Option<Mono> {
        self.delayed.iter().map(|(at, _)| *at).min()
    }

    /// Moves on the delayed replies whose time has come.
    pub fn advance(&mut self, now: Mono) {
        let due = self.delayed.extract_if(.., |(at, _)| *at <= now);
        self.ready.extend(due.map(|(_, effect)| effect));
    }

    pub fn take(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.ready)
    }
}
