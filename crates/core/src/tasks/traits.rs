//! What the tasks of a backlog have in common, kept once for all of them.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::gates::GateKey;
use crate::placement::Class;
use crate::queues::QueueId;
use crate::state::Definition;
use crate::turns::Turn;

/// With more kinds of task than this at once, they share less.
const MOST_KNOWN: usize = 16_384;

#[derive(Clone)]
pub(crate) struct Traits {
    pub definition: Arc<Definition>,
    pub turn: Turn,
    pub queue: QueueId,
    pub class: Arc<Class>,
    pub(super) gates: Vec<GateKey>,
}

/// It goes by the definition's address, so it serves only to find equal ones.
impl Ord for Traits {
    fn cmp(&self, other: &Traits) -> Ordering {
        let head = |it: &Traits| (Arc::as_ptr(&it.definition), it.queue);
        (head(self), &self.turn.key, &self.gates, &self.class).cmp(&(
            head(other),
            &other.turn.key,
            &other.gates,
            &other.class,
        ))
    }
}

impl PartialOrd for Traits {
    fn partial_cmp(&self, other: &Traits) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Traits {
    fn eq(&self, other: &Traits) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Traits {}

/// The traits of the latest tasks.
#[derive(Default)]
pub(super) struct KnownTraits {
    known: BTreeSet<Arc<Traits>>,
    last_class: Arc<Class>,
}

impl KnownTraits {
    /// Tasks that differ in their keys still have one class.
    pub fn share_class(&mut self, class: Class) -> Arc<Class> {
        if *self.last_class != class {
            self.last_class = Arc::new(class);
        }
        self.last_class.clone()
    }

    pub fn share(&mut self, traits: Traits) -> Arc<Traits> {
        if let Some(known) = self.known.get(&traits) {
            return known.clone();
        }
        self.keep_at_most(MOST_KNOWN);
        let traits = Arc::new(traits);
        self.known.insert(traits.clone());
        traits
    }

    pub fn keep_at_most(&mut self, most: usize) {
        if self.known.len() > most {
            self.known.clear();
        }
    }
}
