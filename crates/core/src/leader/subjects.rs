//! What a leader is made of.

use super::takeover::Takeover;
use crate::alerts::Alerts;
use crate::attempts::Attempts;
use crate::backups::Restores;
use crate::context::Context;
use crate::declarations::Declarations;
use crate::dispatch::Dispatch;
use crate::formats::Formats;
use crate::jobs::LargeApplies;
use crate::liveness::Liveness;
use crate::queues::Queues;
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::steps::Waits;
use crate::submissions::SubmitTopic;
use crate::tasks::Tasks;
use crate::time::{Clocks, Mono};
use crate::triggers::Triggers;
use crate::view::View;
use crate::workers::Workers;

/// The deciding side of the master that leads a partition.
pub struct Leader {
    pub(super) cx: Context,
    pub(super) schedules: Schedules,
    pub(super) submit_topic: SubmitTopic,
    pub(super) triggers: Triggers,
    pub(super) runs: Runs,
    pub(super) waits: Waits,
    pub(super) tasks: Tasks,
    pub(super) queues: Queues,
    pub(super) dispatch: Dispatch,
    pub(super) attempts: Attempts,
    pub(super) workers: Workers,
    pub(super) liveness: Liveness,
    pub(super) declarations: Declarations,
    pub(super) alerts: Alerts,
    pub(super) formats: Formats,
    pub(super) restores: Restores,
    pub(super) large_applies: LargeApplies,
    pub(super) takeover: Takeover,
    pub(super) next_tick: Mono,
}

impl Leader {
    pub(super) fn new(mut cx: Context) -> Leader {
        let (mut queues, mut runs, mut waits, mut tasks) =
            <(Queues, Runs, Waits, Tasks)>::default();
        Leader {
            workers: Workers::inherit(&mut cx, &mut queues),
            takeover: Takeover::begin(&mut cx, &mut runs, &mut waits, &mut tasks),
            submit_topic: SubmitTopic::inherit(&mut cx),
            attempts: Attempts::new(cx.state()),
            liveness: Liveness::new(cx.mono()),
            schedules: Schedules::default(),
            triggers: Triggers::default(),
            dispatch: Dispatch::default(),
            declarations: Declarations::default(),
            alerts: Alerts::inherit(&cx),
            formats: Formats::default(),
            restores: Restores::new(cx.mono()),
            large_applies: LargeApplies::default(),
            next_tick: cx.mono(),
            queues,
            runs,
            waits,
            tasks,
            cx,
        }
    }

    pub(super) fn view(&self, now: Clocks) -> View<'_> {
        let Leader { cx, schedules, runs, tasks, queues, attempts, workers, liveness, .. } = self;
        let (state, slots) =
            (cx.state(), self.dispatch.slots(cx.state(), workers, tasks, now.mono));
        let declarations = &self.declarations;
        View {
            state,
            now,
            schedules,
            runs,
            tasks,
            queues,
            slots,
            attempts,
            workers,
            liveness,
            declarations,
        }
    }
}
