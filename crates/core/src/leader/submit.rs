//! One-off runs and backfills, from the API and from the `submit` topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::store::RunExtras;
use duely_proto::store::event::Kind;
use duely_proto::time::{Micros, SECOND, timestamp};
use duely_proto::v1::{
    BackfillInstant, BackfillRequest, BackfillResponse, Reject, RunState, Submission,
    SubmitMessage, SubmitRequest, SubmitResponse, Submitted, schedule, submission, submit_message,
};
use duely_proto::{RunId, limits, or_default};
use duely_spec::template;
use prost::Message;

use super::admission::{NewRun, Source};
use super::{Leader, timetable};
use crate::state::Definition;
use crate::words::shortened;
use crate::{Effect, Notice, Refusal};

/// The `submit` topic waits while this many refusals are not yet on `rejects`.
const MOST_REJECTS: usize = 1_000;
/// How much of a refused message its reject repeats.
const REJECT_QUOTE: usize = 64 << 10;
/// How far from now a run may be due.
const HORIZON: i64 = 100 * 366 * 24 * 3600 * SECOND;

impl Leader {
    pub(crate) fn takes_submissions(&self) -> bool {
        self.state.rejects.len() < MOST_REJECTS
    }

    pub(super) fn submit(
        &mut self,
        actor: &str,
        request: SubmitRequest,
    ) -> Result<SubmitResponse, Refusal> {
        let namespace = self.namespace(&request.namespace)?;
        let count = request.runs.len();
        if count > limits::RUNS_A_REQUEST {
            let most = limits::RUNS_A_REQUEST;
            return Err(Refusal::invalid(format!(
                "runs: {count} is over the limit of {most} a request"
            )));
        }
        let place = |at: usize, mut refusal: Refusal| {
            if count > 1 {
                refusal.message = format!("runs[{at}]: {}", refusal.message);
            }
            refusal
        };
        let checked = (request.runs.iter().enumerate())
            .map(|(at, run)| self.check_submission(&namespace.name, run).map_err(|r| place(at, r)))
            .collect::<Result<Vec<_>, _>>()?;
        let subject = request.runs.first().map(|run| run.job.clone()).unwrap_or_default();
        let runs = self.accept(Source::Api, request.runs.into_iter().zip(checked))?;
        let mut new = runs.iter().filter(|run| !run.duplicate).map(|run| &run.id);
        if let Some(first) = new.next() {
            let detail = new.next_back().map_or(first.clone(), |last| format!("{first} to {last}"));
            self.audit(actor, &namespace.name, "run.submit", &subject, detail);
        }
        Ok(SubmitResponse { runs })
    }

    pub(super) fn take_submit_message(&mut self, offset: i64, payload: &[u8]) {
        let outcome = match SubmitMessage::decode(payload) {
            Ok(SubmitMessage { namespace, kind: Some(kind) }) => {
                self.obey_message(&namespace, kind)
            }
            undecodable => {
                let cause = undecodable.map_or_else(
                    |error| error.to_string(),
                    |_| "it holds neither `submit` nor `cancel`".into(),
                );
                let cause = format!("not a duely.v1.SubmitMessage: {cause}");
                self.notice(Notice::Corrupt { topic: "submit", offset, cause: cause.clone() });
                Err(Refusal::invalid(cause))
            }
        };
        if let Err(Refusal { message, .. }) = outcome {
            let message = shortened(&message, limits::TEXT);
            let quote = payload[..payload.len().min(REJECT_QUOTE)].to_vec();
            let reject = Reject { offset, reason: message, message: quote };
            self.record(Kind::RejectQueued(reject.clone()));
            self.outbox.after_commit(self.now, Effect::Reject(reject));
        }
    }

    /// These leave no audit entry: Kafka does not say who wrote a message.
    fn obey_message(&mut self, namespace: &str, kind: submit_message::Kind) -> Result<(), Refusal> {
        let namespace = self.namespace(namespace)?;
        match kind {
            submit_message::Kind::Submit(run) => {
                let checked = self.check_submission(&namespace.name, &run)?;
                self.accept(Source::Topic, [(run, checked)])?;
            }
            submit_message::Kind::Cancel(key) => {
                self.cancel_key(
                    &namespace.name,
                    &key,
                    "cancelled through the submit topic".into(),
                )?;
            }
        }
        Ok(())
    }

    fn check_submission(
        &self,
        ns: &str,
        run: &Submission,
    ) -> Result<(Arc<Definition>, i64), Refusal> {
        Refusal::check_size("job", &run.job, limits::NAME)?;
        let definition = self.state.jobs[&self.job_id(ns, &run.job)?].current();
        Refusal::check_size("key", &run.key, limits::KEY)?;
        Refusal::check_size("input", &run.input, limits::INPUT)?;
        Refusal::check_size("traceparent", &run.traceparent, limits::KEY)?;
        check_params(&definition, &run.params)?;
        let now = self.now.wall;
        let (field, due) = match &run.when {
            None => ("at", now),
            Some(submission::When::At(at)) => ("at", at.micros()),
            Some(submission::When::Delay(delay)) if delay.micros() < 0 => {
                return Err(Refusal::invalid("delay: it is negative"));
            }
            Some(submission::When::Delay(delay)) => ("delay", now.saturating_add(delay.micros())),
        };
        if due <= 0 || due - now > HORIZON {
            return Err(Refusal::invalid(format!(
                "{field}: it must lie between 1970 and 100 years from now"
            )));
        }
        Ok((definition, due))
    }

    /// Makes a run of each submission whose key has none yet, all or none.
    fn accept(
        &mut self,
        source: Source,
        submissions: impl IntoIterator<Item = (Submission, (Arc<Definition>, i64))>,
    ) -> Result<Vec<Submitted>, Refusal> {
        let (mut answers, mut runs, mut cancelled) = (Vec::new(), Vec::new(), Vec::new());
        let mut new_keys = BTreeMap::new();
        for (submission, (definition, due)) in submissions {
            let Submission { params, input, key, traceparent, .. } = submission;
            let id = RunId(self.next_run_id().0 + runs.len() as u64);
            if !key.is_empty() {
                let key = (definition.job, key.as_str().into());
                let known = self.state.keys.get(&key).map(|known| known.run);
                let first = known.flatten().unwrap_or_else(|| *new_keys.entry(key).or_insert(id));
                if first != id {
                    answers.push(Submitted { id: first.to_string(), duplicate: true });
                    continue;
                }
                cancelled.extend(known.map(|_| id));
            }
            let asked_us = if due < self.now.wall { self.now.wall } else { 0 };
            let extras =
                RunExtras { params, input, key, traceparent, asked_us, ..RunExtras::default() };
            runs.push(NewRun { definition, due, extras });
            answers.push(Submitted { id: id.to_string(), duplicate: false });
        }
        self.admit(source, runs)?;
        for id in cancelled {
            let reason = "its key was cancelled before it was submitted";
            self.stop_run(id, RunState::Cancelled, reason.into());
        }
        Ok(answers)
    }

    pub(super) fn backfill(
        &mut self,
        actor: &str,
        request: &BackfillRequest,
    ) -> Result<BackfillResponse, Refusal> {
        let namespace = self.namespace(or_default(&request.namespace))?;
        let job = &self.state.jobs[&self.job_id(&namespace.name, &request.name)?];
        let spec = job.spec();
        let timezone = spec.schedule.as_ref().map_or("", |schedule| &schedule.timezone);
        let (from, to) = backfill_range(request, timezone, self.now.wall)?;
        // An `every` schedule's grid is carried back before the job was created.
        let anchor = match spec.schedule.as_ref().and_then(|schedule| schedule.kind.as_ref()) {
            Some(schedule::Kind::Every(period)) => {
                let period = period.micros().max(1);
                job.anchor - ((job.anchor - from).max(0) / period + 1) * period
            }
            _ => job.anchor,
        };
        let no_schedule =
            || Refusal::precondition(format!("job {:?} has no schedule to backfill", request.name));
        let timetable = timetable(&self.state, job, anchor)
            .ok_or_else(no_schedule)?
            .map_err(Refusal::precondition)?;
        let instants =
            std::iter::successors(timetable.next_after(from - 1), |at| timetable.next_after(*at));
        let instants: Vec<i64> =
            instants.take_while(|at| *at <= to).take(limits::RUNS_A_REQUEST + 1).collect();
        if instants.len() > limits::RUNS_A_REQUEST {
            let most = limits::RUNS_A_REQUEST;
            return Err(Refusal::invalid(format!(
                "to: the range holds over {most} instants: backfill it in parts"
            )));
        }
        let (count, definition) = (instants.len() as u32, job.current());
        let mut answer = BackfillResponse {
            count,
            from: Some(timestamp(from)),
            to: Some(timestamp(to)),
            timezone: if timezone.is_empty() { "UTC" } else { timezone }.into(),
            ..<_>::default()
        };
        if request.dry_run || count == 0 {
            let listed = |due| BackfillInstant { due: Some(timestamp(due)), earlier: None };
            answer.instants = instants.into_iter().map(listed).collect();
            return Ok(answer);
        }
        let (parallel, asked_us) = (request.parallel.max(1), self.now.wall);
        let extras = RunExtras { parallel, asked_us, ..RunExtras::default() };
        let run = |due| NewRun { definition: definition.clone(), due, extras: extras.clone() };
        let runs = self.admit(Source::Backfill, instants.into_iter().map(run).collect())?;
        answer.runs = runs.iter().map(RunId::to_string).collect();
        let detail = format!(
            "{count} runs, {} to {}",
            duely_spec::format_time(from),
            duely_spec::format_time(to)
        );
        self.audit(actor, &namespace.name, "job.backfill", &request.name, detail);
        Ok(answer)
    }
}

/// The times that a backfill covers, both inclusive. A day that is not over yet ends now.
fn backfill_range(request: &BackfillRequest, zone: &str, now: i64) -> Result<(i64, i64), Refusal> {
    let BackfillRequest { first_day, last_day, .. } = request;
    if first_day.is_empty() && last_day.is_empty() {
        return match (request.from.micros(), request.to.micros()) {
            (from, to) if from <= 0 || to < from => {
                Err(Refusal::invalid("from: give a time after 1970 that is not later than `to`"))
            }
            (_, to) if to > now => Err(Refusal::invalid(
                "to: it is in the future, where the schedule will fire by itself",
            )),
            range => Ok(range),
        };
    } else if request.from.is_some() || request.to.is_some() {
        return Err(Refusal::invalid("first_day: give either days or `from` and `to`, not both"));
    }
    let day = |field: &str, text: &str| {
        duely_spec::parse_day(text, zone).map_err(|why| Refusal::invalid(format!("{field}: {why}")))
    };
    let first = day("first_day", first_day)?;
    let last = if last_day.is_empty() { first.clone() } else { day("last_day", last_day)? };
    if last.start < first.start {
        return Err(Refusal::invalid("last_day: it is before the first day"));
    } else if last.start > now {
        return Err(Refusal::invalid(
            "last_day: it is in the future, where the schedule will fire by itself",
        ));
    }
    Ok((first.start, now.min(last.end - 1)))
}

/// Checks a run's own parameters against the limits, and against what its job needs.
pub(super) fn check_params(
    definition: &Definition,
    own: &BTreeMap<String, String>,
) -> Result<(), Refusal> {
    let size: usize = own.iter().map(|(name, value)| name.len() + value.len()).sum();
    if own.len() > limits::PARAMS {
        return Err(Refusal::invalid(format!(
            "params: {} of them is over the limit of {}",
            own.len(),
            limits::PARAMS
        )));
    } else if size > limits::PARAMS_SIZE {
        return Err(Refusal::invalid(format!(
            "params: {size} bytes is over the limit of {}",
            limits::PARAMS_SIZE
        )));
    } else if own.keys().any(|name| name.is_empty() || name.len() > limits::NAME) {
        return Err(Refusal::invalid(format!(
            "params: a name must have 1 to {} bytes",
            limits::NAME
        )));
    }
    let spec = &definition.spec;
    let is_missing = |name: &&String| !own.contains_key(*name) && !spec.params.contains_key(*name);
    if let Some(name) = spec.required_params.iter().find(is_missing) {
        return Err(Refusal::invalid(format!("params: job {:?} requires {name:?}", spec.name)));
    }
    let hashes = (0..definition.stages()).filter_map(|stage| definition.plan(stage).placement);
    let templates = [("lock", &spec.lock), ("limit", &spec.limit)]
        .into_iter()
        .chain(hashes.map(|p| ("placement.hash", &p.hash)));
    for (field, text) in
        templates.filter(|(_, text)| !text.is_empty() && !template::uses_item(text))
    {
        let mut params = spec.params.clone();
        params.extend(own.clone());
        fill(field, text, &params, None)
            .map_err(|cause| Refusal::invalid(format!("params: {cause}")))?;
    }
    Ok(())
}

/// A lock's, limit's or placement's key, filled in.
pub(super) fn fill(
    field: &str,
    text: &str,
    params: &BTreeMap<String, String>,
    item: Option<&serde_json::value::RawValue>,
) -> Result<String, String> {
    match template::render(text, params, item) {
        Err(cause) => Err(format!("the job's {field} cannot be filled in: {cause}")),
        Ok(key) if key.is_empty() || key.len() > limits::KEY => {
            Err(format!("the job's {field} must come to between 1 and {} bytes", limits::KEY))
        }
        Ok(key) => Ok(key),
    }
}
