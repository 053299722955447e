//! Why a job has not run.

use duely_proto::RunId;
use duely_proto::v1::{Explanation, job_trigger::Source};

use super::maintenance::explain_maintenance;
use super::run::explain_run;
use super::steps::HEALTHY;
use super::task::MOST_WEIGHED;
use crate::runs::Series;
use crate::schedules::{Instants, are_of_maintenance};
use crate::state::{Job, JobId};
use crate::time::Time;
use crate::view::sources::View;
use crate::words::{because, count, moment, span, with_note};

/// Explains an unfinished run, given its id, or else a job.
pub(crate) fn explain(view: &View, namespace: &str, subject: &str) -> Option<Explanation> {
    let run = RunId::parse(subject).and_then(|id| Some((id, view.state.run_in(namespace, id)?)));
    match (run, view.state.job_named(namespace, subject)) {
        (Some((id, run)), _) => Some(explain_run(view, id, run)),
        (None, Some((id, job))) => Some(explain_job(view, id, job)),
        (None, None) => None,
    }
}

fn explain_job(view: &View, id: JobId, job: &Job) -> Explanation {
    let spec = job.spec();
    let name = &spec.name;
    let all = match Instants::of(view.state, job) {
        Err(cause) => {
            return because(
                "broken",
                format!("Its schedule cannot fire: {cause}."),
                "Mend the job and apply it again.",
            );
        }
        Ok(all) => all,
    };
    if let Some(note) = job.pause_note.as_ref().filter(|_| job.self_paused) {
        return because(
            "self_paused",
            format!("The job has paused itself{}.", with_note(note)),
            format!("Mend the cause, and run `duely job resume {name}`."),
        );
    }
    if let Some(note) = &job.pause_note {
        return because(
            "paused",
            format!("The job is paused{}.", with_note(note)),
            format!("Run `duely job resume {name}`."),
        );
    }
    if let Some(explanation) = explain_maintenance(view.state, &job.latest().namespace) {
        return explanation;
    }
    if let Some(explanation) = explain_due_runs(view, id, job) {
        return explanation;
    }
    let collects =
        spec.trigger.as_ref().is_some_and(|it| it.debounce.is_some() || it.batch.is_some());
    let later = match job.tally.pending {
        0 => String::new(),
        runs if collects => format!(" {} collecting events, or due later.", count(runs, "run")),
        runs => format!(" {} submitted for later.", count(runs, "run")),
    };
    if let Some(source) = spec.trigger_source().filter(|_| all.is_empty()) {
        return explain_trigger(view, job, source, &later);
    } else if all.is_empty() {
        let cause = if later.is_empty() { "no_schedule" } else { "not_due" };
        return because(
            cause,
            format!("The job has no schedule, and nothing of it is due.{later}"),
            format!("Run `duely run {name}`."),
        );
    }
    let next = all.iter().filter_map(|it| Some((it, it.next_firing(job, it.cursor(job))?.due)));
    let Some((instants, due)) = next.min_by_key(|(_, due)| *due) else {
        return because(
            "schedule_finished",
            format!("Its schedule has no instant left.{later}"),
            "Change the schedule, or run the job by hand.",
        );
    };
    let next = format!("is due at {}, in {}", moment(due), span(due - view.now.wall));
    let (calendar, cursor) = (&instants.schedule().calendar, job.cursor(instants.index));
    match (cursor.skips.as_deref(), instants.excluded_next(cursor.at)) {
        (Some(skips), _) if skips.recorded == 0 => because(
            "misfire",
            format!(
                "{} from {} on went on record as missed: {}. The next run {next}.",
                count(skips.count, "instant"),
                moment(Time(skips.first_us)),
                skips.reason
            ),
            format!("Run `duely job backfill {name}` to make up for them, or change `misfire`."),
        ),
        (Some(skips), _) if are_of_maintenance(skips) => because(
            "not_due",
            format!("Its last instant was skipped: {}. The next run {next}.", skips.reason),
            format!("Run `duely job backfill {name}` to make up for it."),
        ),
        (Some(skips), _) => because(
            "overlap",
            format!("Its last instant was skipped: {}. The next run {next}.", skips.reason),
            "Set `overlap` if that is not what you want.",
        ),
        (None, Some(excluded)) => because(
            "calendar",
            format!("Calendar {calendar} excludes {}, so the next run {next}.", moment(excluded)),
            "Add the day to the calendar's working days, or run the job by hand.",
        ),
        (None, None) => because("not_due", format!("Nothing is late: the next run {next}."), ""),
    }
}

/// A job that only its trigger starts, and that has no run that is due.
fn explain_trigger(view: &View, job: &Job, source: &Source, later: &str) -> Explanation {
    let (namespace, name) = (&job.latest().namespace, &job.spec().name);
    let what = match source {
        Source::Event(event) => format!("the event {event}"),
        Source::Webhook(_) => "a call of its webhook".into(),
        Source::Job(upstream) => format!("a run of job {upstream} to succeed"),
        Source::Kafka(it) if view.state.directory.may_read(namespace, &it.topic) => {
            format!("a record on topic {}", it.topic)
        }
        Source::Kafka(it) => {
            return because(
                "topic_not_allowed",
                format!("Namespace {namespace} may not read topic {}.", it.topic),
                format!(
                    "An admin allows it with `duely namespace set {namespace} --kafka-topics`."
                ),
            );
        }
    };
    let advice = format!("`duely events --job {name}` shows what became of each event.");
    because("no_event", format!("The job waits for {what}.{later}"), advice)
}

/// The job's due run that says most: one that is kept waiting, before one that runs.
fn explain_due_runs(view: &View, id: JobId, job: &Job) -> Option<Explanation> {
    let waiting = Series::both(id).into_iter().filter_map(|it| view.runs.waiting().of(it).next());
    let due = job
        .tally
        .active
        .iter()
        .chain(&job.tally.backfills)
        .copied()
        .take(MOST_WEIGHED)
        .chain(waiting)
        .chain(view.runs.needy().of_job(id).take(1));
    let explanations =
        due.filter_map(|run| Some(explain_run(view, run, view.state.runs.get(&run)?)));
    let mut best = explanations.min_by_key(|it| is_under_way(it) || it.cause == "dispatching")?;
    best.sentence = format!("Run {}: {}", best.run, best.sentence);
    if let Some(skips) = job.first_cursor.skips.as_deref().filter(|skips| skips.recorded > 0) {
        let skipped = count(u64::from(skips.recorded) + skips.count, "instant");
        best.sentence += &format!(" {skipped} skipped meanwhile: {}.", skips.reason);
        if is_under_way(&best) && !are_of_maintenance(skips) {
            (best.cause, best.advice) =
                ("overlap".into(), "Wait for it, cancel it, or set `overlap`.".into());
        }
    }
    Some(best)
}

fn is_under_way(explanation: &Explanation) -> bool {
    explanation.cause == "running" || HEALTHY.contains(&&*explanation.cause)
}
