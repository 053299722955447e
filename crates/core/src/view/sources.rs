//! What the views are made from.

use crate::attempts::Attempts;
use crate::declarations::Declarations;
use crate::dispatch::Slots;
use crate::liveness::Liveness;
use crate::queues::Queues;
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::state::State;
use crate::tasks::Tasks;
use crate::time::Clocks;
use crate::workers::Workers;

/// A leader's subjects at one moment, to be read only.
pub(crate) struct View<'a> {
    pub state: &'a State,
    pub now: Clocks,
    pub schedules: &'a Schedules,
    pub runs: &'a Runs,
    pub tasks: &'a Tasks,
    pub queues: &'a Queues,
    pub slots: Slots<'a>,
    pub attempts: &'a Attempts,
    pub workers: &'a Workers,
    pub liveness: &'a Liveness,
    pub declarations: &'a Declarations,
}
