//! A run's progress as the state keeps it.
//!
//! Decoded, that takes kilobytes, and a million runs may wait for days. So a waiting run is packed:
//! it keeps only its encoding. Reading it works all the same, but leaves a decoded copy behind until
//! the run is packed again, so whatever reads many runs asks for the [`Summary`] first.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use duely_proto::store::StoredProgress;
use prost::Message;

use super::definition::Definition;
use super::progress::Progress;
use crate::time::Time;

/// A run with more steps and open tasks than this stays decoded, since each event would cost it the
/// decoding of them all.
const MOST_PACKED: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct KeptProgress(Arc<Forms>);

/// At least one is there.
#[derive(Clone, Debug)]
struct Forms {
    packed: Option<(Summary, Box<[u8]>)>,
    decoded: OnceLock<Box<Progress>>,
}

/// Of a packed run. Such a run has started, waits, and neither stops nor undoes its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Summary {
    /// The earliest deadline of its steps; unset for none.
    pub deadline: Time,
    pub most_attempts: u32,
}

impl KeptProgress {
    pub fn new(progress: Progress) -> KeptProgress {
        KeptProgress(Arc::new(Forms { packed: None, decoded: Box::new(progress).into() }))
    }

    /// `None` unless it is packed.
    pub fn summary(&self) -> Option<Summary> {
        self.0.packed.as_ref().map(|(summary, _)| *summary)
    }

    pub fn stored(&self) -> StoredProgress {
        match &self.0.packed {
            Some((_, bytes)) => StoredProgress::decode(&**bytes).expect("it was encoded here"),
            None => self.deref().stored(),
        }
    }

    /// A copy that can be read without leaving anything behind.
    pub fn unpacked(&self) -> KeptProgress {
        match self.0.packed {
            Some(_) => KeptProgress::new(Progress::from_stored(&self.stored())),
            None => self.clone(),
        }
    }

    pub(super) fn make_mut(&mut self) -> &mut Progress {
        self.decoded();
        let forms = Arc::make_mut(&mut self.0);
        forms.packed = None;
        forms.decoded.get_mut().expect("it has just been decoded")
    }

    /// Packs it, if it waits and is small.
    pub(super) fn pack(&mut self, definition: &Definition) {
        let Some(progress) = self.0.decoded.get() else { return };
        let size = || progress.stages.iter().map(|it| it.open.len()).sum::<usize>();
        if progress.is_waiting(definition)
            && progress.started.is_some()
            && progress.undoing.is_none()
            && progress.steps.len() + size() <= MOST_PACKED
        {
            let deadline = progress.steps.deadlines().next().map_or(Time::UNSET, |(at, _)| at);
            let summary = Summary { deadline, most_attempts: progress.most_attempts };
            let packed = Some((summary, progress.stored().encode_to_vec().into()));
            self.0 = Arc::new(Forms { packed, decoded: OnceLock::new() });
        }
    }

    fn decoded(&self) -> &Progress {
        self.0.decoded.get_or_init(|| Box::new(Progress::from_stored(&self.stored())))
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
            _ => self.decoded() == other.decoded(),
        }
    }
}
