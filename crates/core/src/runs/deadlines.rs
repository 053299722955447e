//! Keeping a run's deadline on record, until it has succeeded or the deadline has passed.
//!
//! The deadline of a run that failed outlives it, since a retry may still meet it.

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::store::{DeadlineEnded, StoredDeadline};
use duely_proto::v1::{self, RunState};

use crate::context::Context;
use crate::state::Definition;
use crate::time::{Span, Time};

/// `ended` is the record of a run that never ran.
pub(crate) fn set(
    cx: &mut Context,
    definition: &Definition,
    (run, due): (RunId, Time),
    ended: Option<&v1::Run>,
) {
    if let Some(span) = definition.spec.deadline {
        let (job, at_us, ended) = (definition.job.0, (due + Span::of(span)).0, ended.map(brief));
        cx.record(Kind::DeadlineSet(StoredDeadline { run: run.0, job, at_us, ended }));
    }
}

pub(super) fn run_ended(cx: &mut Context, run: RunId, record: &v1::Run) {
    let Some(deadline) = cx.state().deadlines.get(run).cloned() else { return };
    let is_settled = match record.state() {
        RunState::Succeeded => cx.wall() <= Time(deadline.at_us),
        state => state == RunState::Cancelled,
    };
    cx.record(match is_settled {
        true => Kind::DeadlineEnded(DeadlineEnded { run: run.0, late: false }),
        false => Kind::DeadlineSet(StoredDeadline { ended: Some(brief(record)), ..deadline }),
    });
}

fn brief(record: &v1::Run) -> Box<v1::Run> {
    let (input, result, stages) = <_>::default();
    Box::new(v1::Run { input, result, stages, ..record.clone() })
}
