//! What one event comes to, for each job that it could trigger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duely_proto::store::event::Kind;
use duely_proto::store::{Collection, EventTaken, RunExtras};
use duely_proto::v1::{self, EventEffect, EventOutcome, JobTrigger};
use duely_proto::{RunId, formats, limits};

use super::collecting::{self, ELEMENT, Policy, element};
use super::data::Data;
use crate::checks::check_params;
use crate::conditions::Scope;
use crate::context::Context;
use crate::formats::raise_to;
use crate::records::event_name;
use crate::refusal::{Refusal, RefusalKind};
use crate::runs::Runs;
use crate::runs::admission::{MOST_DEPTH, NewRun, Source, admit};
use crate::state::{Definition, JobId};
use crate::time::Time;
use crate::words::shortened;

/// How many jobs' definitions are kept.
const MOST_KEPT: usize = 10_000;

#[derive(Default)]
pub(crate) struct Triggers {
    /// Held so that a job's expressions are not read anew for each event.
    definitions: BTreeMap<JobId, Arc<Definition>>,
}

/// An event that has not been taken yet.
pub(super) struct Occurrence {
    /// With its namespace, its source, its name and the source's id.
    pub record: v1::Event,
    pub data: Data,
    pub source: Source,
    /// What its runs inherit.
    pub extras: RunExtras,
    /// Set if its runs are due at some time before now.
    pub due: Option<Time>,
}

impl Triggers {
    pub fn jobs_changed(&mut self, jobs: &BTreeSet<JobId>) {
        self.definitions.retain(|job, _| !jobs.contains(job));
    }

    pub fn forget_definitions(&mut self) {
        self.definitions.clear();
    }

    /// Gives the event as it goes on record.
    pub(super) fn fire(
        &mut self,
        cx: &mut Context,
        runs: &mut Runs,
        jobs: impl IntoIterator<Item = JobId>,
        mut event: Occurrence,
    ) -> v1::Event {
        event.extras.event = cx.state().last_event + 1;
        let mut scope = None;
        for job in jobs {
            let definition = self.definition(cx, job);
            let Some(trigger) = definition.spec.trigger.as_deref() else { continue };
            let outcome = match own_params(&definition, trigger, &event.data, &mut scope) {
                Ok(Some(params)) => start(cx, runs, (&definition, trigger), params, &mut event),
                Ok(None) => Err((EventEffect::Filtered, "its `if` is false".into())),
                Err(cause) => Err((EventEffect::Error, cause)),
            };
            let (effect, run, reason) = match outcome {
                Ok((effect, run)) => (effect, run.to_string(), String::new()),
                Err((effect, reason)) => (effect, String::new(), shortened(&reason, limits::KEY)),
            };
            let job = definition.spec.name.clone();
            event.record.outcomes.push(EventOutcome { job, effect: effect.into(), run, reason });
        }
        // A text of the core's own is in the run that it is about, with its bodies.
        let shown = if event.data.is_own { "" } else { &event.data.text };
        let (data, data_size) = (shortened(shown, limits::TEXT), event.data.size() as u64);
        record(cx, v1::Event { data, data_size, ..event.record })
    }

    fn definition(&mut self, cx: &Context, job: JobId) -> Arc<Definition> {
        let current = cx.state().jobs[&job].current();
        if self.definitions.len() >= MOST_KEPT {
            self.definitions.pop_first();
        }
        self.definitions.insert(job, current.clone());
        current
    }
}

/// Gives the event its id and its time.
pub(super) fn record(cx: &mut Context, event: v1::Event) -> v1::Event {
    let number = cx.state().last_event + 1;
    let event = v1::Event { id: event_name(number), time: Some(cx.wall().timestamp()), ..event };
    raise_to(cx, formats::EVENTS);
    cx.record(Kind::EventTaken(Box::new(EventTaken { number, event: Some(event.clone()) })));
    event
}

/// The parameters of the job's run; `None` if its condition does not hold.
fn own_params(
    definition: &Definition,
    trigger: &JobTrigger,
    data: &Data,
    scope: &mut Option<Scope>,
) -> Result<Option<BTreeMap<String, String>>, String> {
    if trigger.condition.is_empty() && trigger.params.is_empty() {
        return Ok(Some(BTreeMap::new()));
    }
    let scope = scope.get_or_insert_with(|| {
        let mut scope = Scope::default();
        if data.is_own {
            scope.check_body("event", Some("result"), &data.text);
        }
        scope.add("event", &data.text);
        scope
    });
    let expressions = definition.expressions();
    if !expressions.holds(&trigger.condition, scope).map_err(|cause| format!("if: {cause}"))? {
        return Ok(None);
    }
    let param = |(name, expression): (&String, &String)| match expressions.text(expression, scope) {
        Ok(value) => Ok((name.clone(), value)),
        Err(cause) => Err(format!("params.{name}: {cause}")),
    };
    trigger.params.iter().map(param).collect::<Result<_, _>>().map(Some)
}

type Outcome = Result<(EventEffect, RunId), (EventEffect, String)>;

fn start(
    cx: &mut Context,
    runs: &mut Runs,
    (definition, trigger): (&Arc<Definition>, &JobTrigger),
    own: BTreeMap<String, String>,
    event: &mut Occurrence,
) -> Outcome {
    let refused = |Refusal { kind, message }| match kind {
        RefusalKind::Exhausted => (EventEffect::Refused, message),
        _ => (EventEffect::Error, message),
    };
    let mut extras = event.extras.clone();
    extras.params.extend(own);
    check_params(definition, &extras.params).map_err(refused)?;
    if extras.depth > MOST_DEPTH {
        return Err((EventEffect::Error, format!("{MOST_DEPTH} runs in a row have led to it")));
    }
    let (now, policy) = (cx.wall(), Policy::of(trigger));
    let mut due = event.due.unwrap_or(now);
    if let Some(policy) = policy {
        let mut params = definition.spec.params.clone();
        params.extend(extras.params.clone());
        let key = policy.key(&params).map_err(|cause| (EventEffect::Error, cause))?;
        let joined = collecting::join(
            cx,
            runs,
            (definition, policy),
            (&key, &extras.params),
            &mut event.data,
        );
        if let Some(run) = joined.map_err(refused)? {
            return Ok((EventEffect::Joined, run));
        }
        let collection;
        (collection, due) = policy.add(now, Collection { key, first_us: now.0, ..<_>::default() });
        extras.collection = Some(collection);
    }
    let is_batch = matches!(policy, Some(Policy::Batch(_)));
    let prepared = event.data.prepare(cx, if is_batch { ELEMENT } else { limits::INPUT });
    extras.input =
        if is_batch { format!("[{}]", element(&prepared.text)) } else { prepared.text.clone() };
    extras.asked_us = if due < now { now } else { Time::UNSET }.0;
    let run = NewRun { definition: definition.clone(), due, extras };
    let id = admit(cx, runs, event.source, vec![run]).map_err(refused)?[0];
    event.data.keep(cx, id, prepared);
    Ok((EventEffect::Started, id))
}
