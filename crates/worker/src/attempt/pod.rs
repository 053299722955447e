//! What an attempt knows of its pod, which decides whether its task may let go of its lock.

use duely_proto::wire::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodState {
    /// Its Job was never created, or is gone.
    Absent,
    MayRun,
    Finished,
}

impl PodState {
    /// Whether an attempt that ends so leaves nothing for another to adopt.
    pub fn is_over(self, ending: Option<Ending>) -> bool {
        match self {
            PodState::Absent => true,
            PodState::MayRun => false,
            // Its outcome has yet to be reported.
            PodState::Finished => !matches!(ending, Some(Ending::Interrupted | Ending::Lost)),
        }
    }
}
