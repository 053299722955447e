//! Backfills, and which of their instants have run before.

use std::collections::BTreeMap;

use duely_core::{Command, Reply, State};
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{BackfillRequest, BackfillResponse, RunBrief, RunFilter, Trigger};
use duely_proto::{RunId, limits};

use super::call::Call;
use super::error::{Result, unexpected};
use super::history::failed;
use super::table::methods;

methods! {
    Backfill: Operator, leader, backfill;
}

async fn backfill(call: Call, request: BackfillRequest) -> Result<BackfillResponse> {
    let (namespace, job) = (request.namespace.clone(), request.name.clone());
    let mut answer = match call.command(Command::Backfill(request)).await? {
        Reply::Backfilled(answer) => answer,
        other => return Err(unexpected(other)),
    };
    if !answer.instants.is_empty() {
        add_earlier_runs(&call, namespace, job, &mut answer).await?;
    }
    Ok(answer)
}

async fn add_earlier_runs(
    call: &Call,
    namespace: String,
    job: String,
    answer: &mut BackfillResponse,
) -> Result<()> {
    let (since, to, own) = (answer.from, answer.to.micros(), namespace.clone());
    let read = move |state: &State, now| {
        // A scheduled run is due its jitter after its instant, and a backfill's run at the instant.
        let jitters = state.jitters(&own, &job);
        let jitter = jitters.iter().copied().max().unwrap_or(0);
        let filter =
            RunFilter { job, since, until: Some(timestamp(to + jitter)), ..<_>::default() };
        (jitters, state.unfinished_runs(&own, &filter, now), filter)
    };
    let ((jitters, unfinished, filter), offset) = call.read_state(read).await?;
    let mut earlier: BTreeMap<i64, Option<RunBrief>> =
        answer.instants.iter().map(|it| (it.due.micros(), None)).collect();
    // The runs come newest first, so the first for an instant is its latest.
    let mut note = |trigger: Trigger, run: RunBrief| {
        let delays: &[i64] = if trigger == Trigger::Schedule { &jitters } else { &[0] };
        for delay in delays {
            if let Some(earlier) = earlier.get_mut(&(run.due.micros() - delay)) {
                earlier.get_or_insert_with(|| run.clone());
            }
        }
    };
    unfinished.into_iter().for_each(|(trigger, run)| note(trigger, run));
    let (history, mut below) = (call.history_at(offset).await?, Some(RunId::MAX));
    while let Some(before) = below {
        let page = history.list_runs(&namespace, &filter, before, limits::PAGE).await;
        let page = page.map_err(failed)?;
        // A record that stands for skipped or missed instants is no run.
        for run in page.rows.into_iter().filter_map(|ended| ended.remains.and(ended.run)) {
            note(run.trigger(), RunBrief { id: run.id, state: run.state, due: run.due });
        }
        below = page.next;
    }
    // Two schedules of one job may share an instant.
    for instant in &mut answer.instants {
        instant.earlier = earlier.get(&instant.due.micros()).cloned().flatten();
    }
    Ok(())
}
