//! Why a run's needs have not been met, down to the first cause.

use duely_proto::RunId;
use duely_proto::v1::Explanation;

use super::task::MOST_WEIGHED;
use crate::records::run_record;
use crate::runs::{Awaited, Series};
use crate::state::Run;
use crate::view::sources::View;
use crate::want::Want;
use crate::words::{because, count, moment, with_note};

/// How many runs a chain of needs is followed through.
const LONGEST_CHAIN: usize = 20;

/// `None` unless the run waits for its needs. `explain` is asked about the run at the chain's end.
pub(super) fn explain_needs(
    view: &View,
    id: RunId,
    run: &Run,
    explain: impl Fn(RunId, &Run) -> Explanation,
) -> Option<Explanation> {
    let mut awaited = most_telling(view, id)?;
    let mut sentence = format!("It waits for {}", awaited.want.words());
    let others = view.runs.needy().awaited_by(id).count() - 1;
    sentence.extend((others > 0).then(|| format!(", and for {}", count(others, "other"))));
    sentence += ".";
    sentence.extend(run.needs_deadline().map(|at| format!(" It gives up at {}.", moment(at))));
    for _ in 0..LONGEST_CHAIN {
        let Some((upstream, run)) = unfinished(view, &awaited.want) else {
            let (cause, advice) = explain_absence(view, awaited);
            return Some(because("needs", format!("{sentence} {cause}"), advice));
        };
        let job = &awaited.want.job;
        let Some(next) = most_telling(view, upstream) else {
            let first = explain(upstream, run);
            let sentence = format!("{sentence} Run {upstream} of job {job}: {}", first.sentence);
            return Some(because("needs", sentence, first.advice));
        };
        sentence += &format!(" Run {upstream} of job {job} waits for {}.", next.want.words());
        awaited = next;
    }
    Some(because("needs", sentence, format!("See `duely why {}`.", awaited.want.job)))
}

/// A need that has gone wrong says more than one that is on its way.
fn most_telling<'a>(view: &'a View, run: RunId) -> Option<&'a Awaited> {
    let awaited = view.runs.needy().awaited_by(run).take(MOST_WEIGHED);
    awaited.min_by_key(|it| (it.failure.is_none(), unfinished(view, &it.want).is_some()))
}

/// A matching run that is due and has not ended.
fn unfinished<'a>(view: &'a View, want: &Want) -> Option<(RunId, &'a Run)> {
    let (id, job) = view.state.job_named(&want.namespace, &want.job)?;
    let waiting = Series::both(id).into_iter().flat_map(|series| view.runs.waiting().of(series));
    let active = job.tally.active.iter().chain(&job.tally.backfills).copied();
    let due =
        want.run().into_iter().chain(active).chain(waiting).chain(view.runs.needy().of_job(id));
    let mut runs = due.take(MOST_WEIGHED).filter_map(|id| Some((id, view.state.runs.get(&id)?)));
    runs.find(|(id, run)| want.is_about(&run_record(*id, &run.unpacked(), <_>::default(), false)))
}

/// A sentence and advice, when no matching run is under way.
fn explain_absence(
    view: &View,
    Awaited { want, has_answer, failure }: &Awaited,
) -> (String, String) {
    let name = &want.job;
    match (failure.as_deref(), view.state.job_named(&want.namespace, name)) {
        (Some(run), Some(_)) => (
            format!(
                "Run {} of job {name} ended as {}{}.",
                run.id,
                run.state().word(),
                with_note(&run.reason)
            ),
            match run.instants {
                0 => format!("Run `duely retry {}`.", run.id),
                _ => format!("Run `duely job backfill {name}` for that time."),
            },
        ),
        (_, None) => (format!("There is no job {name}."), "Apply it, or cancel this run.".into()),
        (None, Some(_)) if !has_answer => {
            ("History has yet to say whether there was one.".into(), "See `duely status`.".into())
        }
        (None, Some((_, job))) => {
            let outlook = match (&job.pause_note, job.next_due.if_set()) {
                (Some(note), _) => format!("That job is paused{}.", with_note(note)),
                (None, Some(due)) => format!("That job's next run is due at {}.", moment(due)),
                (None, None) => "That job has no instant to come.".into(),
            };
            (format!("There has been none so far. {outlook}"), format!("See `duely why {name}`."))
        }
    }
}
