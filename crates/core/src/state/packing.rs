//! A run's progress as the state keeps it.
//!
//! Decoded, that takes kilobytes, and a million runs may wait for days, or for a slot. So a run that
//! waits for steps is packed, and so is one in a backlog: it keeps only its encoding. Reading it works
//! all the same, but leaves a decoded copy behind until the run is packed again, so whatever reads
//! many runs asks for the [`Summary`] and the [`Queued`] first.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use duely_proto::store::StoredProgress;
use prost::Message;

use super::definition::Definition;
use super::progress::{MOST_PACKED, Progress};
use crate::time::{Span, Time};

#[derive(Clone, Debug)]
pub(crate) struct KeptProgress(Arc<Forms>);

/// At least one is there.
#[derive(Clone, Debug)]
struct Forms {
    packed: Option<Packed>,
    decoded: OnceLock<Box<Progress>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Packed {
    Waiting {
        deadline: Time,
        most_attempts: u32,
        encoded: Box<[u8]>,
    },
    /// The commonest of a backlog needs no encoding: it is [`Progress::untouched`].
    Untouched {
        since: Time,
        held: Span,
        priority: i32,
    },
    Queued(Box<(Queued, Box<[u8]>)>),
}

/// Of a run that is packed while it waits for steps. Such a run has started, and neither stops nor
/// undoes its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Summary {
    /// The earliest deadline of its steps; unset for none.
    pub deadline: Time,
    pub most_attempts: u32,
}

/// Of a run whose [only task](Progress::only_task) waits for a start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Queued {
    pub stage: usize,
    pub priority: i32,
    pub since: Time,
    pub most_attempts: u32,
    pub has_started: bool,
    pub has_advanced: bool,
}

impl Queued {
    pub fn of(progress: &Progress, priority: impl FnOnce() -> i32) -> Option<Queued> {
        let (stage, index) = progress.only_task()?;
        Some(Queued {
            stage,
            priority: priority(),
            since: Time(progress.stages[stage].waiting(index).0.since_us),
            most_attempts: progress.most_attempts,
            has_started: progress.started.is_some(),
            has_advanced: progress.has_advanced(),
        })
    }
}

impl KeptProgress {
    pub fn new(progress: Progress) -> KeptProgress {
        KeptProgress(Arc::new(Forms { packed: None, decoded: Box::new(progress).into() }))
    }

    pub fn is_packed(&self) -> bool {
        self.0.packed.is_some()
    }

    /// `None` unless it is packed while it waits for steps.
    pub fn summary(&self) -> Option<Summary> {
        let Packed::Waiting { deadline, most_attempts, .. } = *self.0.packed.as_ref()? else {
            return None;
        };
        Some(Summary { deadline, most_attempts })
    }

    /// `None` unless it is packed while it waits for a start.
    pub fn queued(&self) -> Option<Queued> {
        match *self.0.packed.as_ref()? {
            Packed::Waiting { .. } => None,
            Packed::Untouched { since, priority, .. } => {
                Some(Queued { since, priority, ..Queued::default() })
            }
            Packed::Queued(ref both) => Some(both.0),
        }
    }

    pub fn stored(&self) -> StoredProgress {
        let encoded = match &self.0.packed {
            None => return self.deref().stored(),
            Some(Packed::Untouched { .. }) => return self.decode().stored(),
            Some(Packed::Waiting { encoded, .. }) => encoded,
            Some(Packed::Queued(both)) => &both.1,
        };
        StoredProgress::decode(&**encoded).expect("it was encoded here")
    }

    /// A copy that can be read without leaving anything behind.
    pub fn unpacked(&self) -> KeptProgress {
        if self.is_packed() { KeptProgress::new(self.decode()) } else { self.clone() }
    }

    pub(super) fn make_mut(&mut self) -> &mut Progress {
        self.decoded();
        let forms = Arc::make_mut(&mut self.0);
        forms.packed = None;
        forms.decoded.get_mut().expect("it has just been decoded")
    }

    /// Packs it, if it is small and waits for steps. Given the run's `priority`, it also does if it
    /// waits for a start.
    pub(super) fn pack(&mut self, definition: &Definition, priority: Option<impl FnOnce() -> i32>) {
        if self.is_packed() {
            return self.pack_again();
        }
        let progress = self.decoded();
        let size = || progress.stages.iter().map(|it| it.open.len()).sum::<usize>();
        let encode = || progress.stored().encode_to_vec().into();
        let packed = if progress.is_waiting(definition)
            && progress.started.is_some()
            && progress.undoing.is_none()
            && progress.steps.len() + size() <= MOST_PACKED
        {
            let deadline = progress.steps.deadlines().next().map_or(Time::UNSET, |(at, _)| at);
            Packed::Waiting { deadline, most_attempts: progress.most_attempts, encoded: encode() }
        } else if let Some(queued) = priority.and_then(|it| Queued::of(progress, it)) {
            let (since, held) = (progress.since, progress.held);
            match *progress == Progress::untouched(since, held) {
                true => Packed::Untouched { since, held, priority: queued.priority },
                false => Packed::Queued(Box::new((queued, encode()))),
            }
        } else {
            return;
        };
        self.0 = Arc::new(Forms { packed: Some(packed), decoded: OnceLock::new() });
    }

    /// Drops the decoded copy of a packed one. Reading it afterwards leaves nothing in its clones.
    pub(super) fn pack_again(&mut self) {
        if !self.is_packed() {
            return;
        } else if let Some(forms) = Arc::get_mut(&mut self.0) {
            return drop(forms.decoded.take());
        }
        self.0 = Arc::new(Forms { packed: self.0.packed.clone(), decoded: OnceLock::new() });
    }

    fn decode(&self) -> Progress {
        match self.0.packed {
            Some(Packed::Untouched { since, held, .. }) => Progress::untouched(since, held),
            _ => Progress::from_stored(&self.stored()),
        }
    }

    fn decoded(&self) -> &Progress {
        self.0.decoded.get_or_init(|| Box::new(self.decode()))
    }
}

impl Deref for KeptProgress {
    type Target = Progress;

    fn deref(&self) -> &Progress {
        self.decoded()
    }
}

impl PartialEq for KeptProgress {
    fn eq(&self, other: &KeptProgress) -> bool {
        match (&self.0.packed, &other.0.packed) {
            (Some(own), Some(other)) => own == other,
            _ => *self.unpacked() == *other.unpacked(),
        }
    }
}
