//! What follows when a run's deadline passes.

use duely_proto::store::DeadlineEnded;
use duely_proto::store::event::Kind;
use duely_proto::{RunId, v1};

use super::follow_ups;
use super::lifecycle::Runs;
use crate::context::{Change, Context, EndedRun, Trouble};
use crate::io::Notice;
use crate::records::run_record;
use crate::state::JobId;
use crate::workers::Workers;

/// The run whose deadline has passed longest ago, if any has.
pub(crate) fn next_late(cx: &Context) -> Option<RunId> {
    cx.state().deadlines.earliest().filter(|(at, _)| *at < cx.wall()).map(|(_, run)| run)
}

/// `why` says what the run waits for, if it is unfinished.
pub(crate) fn declare_late(
    cx: &mut Context,
    runs: &mut Runs,
    workers: &Workers,
    id: RunId,
    why: Option<String>,
) {
    let Some(deadline) = cx.state().deadlines.get(id).cloned() else { return };
    let late = match cx.state().runs.get(&id).map(|run| run.unpacked()) {
        Some(run) => {
            let record = run_record(id, &run, run.state(cx.wall()), false);
            let record = v1::Run { reason: why.unwrap_or_default(), ..record };
            Some(EndedRun { definition: run.definition.clone(), extras: run.extras(), record })
        }
        None => {
            cx.state().jobs.get(&JobId(deadline.job)).zip(deadline.ended).map(|(job, record)| {
                EndedRun { definition: job.current(), extras: <_>::default(), record: *record }
            })
        }
    };
    cx.record(Kind::DeadlineEnded(DeadlineEnded { run: id.0, late: true }));
    let Some(late) = late else { return };
    let v1::Run { namespace, job, reason, .. } = late.record.clone();
    cx.audit("duely", &namespace, "run.late", &id.to_string(), reason);
    cx.notice(Notice::RunLate { namespace, job, run: id.to_string() });
    let trouble = Trouble::of_run(v1::AlertKind::Deadline, JobId(deadline.job), &late.record);
    let (namespace, key) = (trouble.namespace.clone(), trouble.key());
    cx.announce(Change::WentWrong(Box::new(trouble)));
    if late.record.state() == v1::RunState::Succeeded {
        cx.announce(Change::WentWell(namespace, key));
    }
    follow_ups::create_for_lateness(cx, runs, workers, id, &late);
}
