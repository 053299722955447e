//! Pausing a queue, and setting a shared limit.

use duely_proto::limits;
use duely_proto::store::event::Kind;
use duely_proto::store::{Named, QueuePaused, StoredLimit};
use duely_proto::v1::{LimitRange, PauseRequest, SetLimitRequest};
use duely_spec::template;

use crate::checks::{PauseChange, check_name, find_namespace};
use crate::command::{Reply, newer_in};
use crate::context::{Change, Context};
use crate::formats::Formats;
use crate::gates::{GateKey, Gates};
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::state::{Name, State};

/// How many queues a namespace may have paused, and how many limits set.
const MOST_PAUSED_QUEUES: usize = 10_000;
const MOST_LIMITS: usize = 1_000_000;
/// Each of these is a series of metrics.
const MOST_ADAPTIVE_LIMITS: usize = 10_000;

pub(crate) fn pause_queue(
    cx: &mut Context,
    queues: &Queues,
    actor: &str,
    request: PauseRequest,
    pause: bool,
) -> Result<Reply, Refusal> {
    let (namespace, PauseRequest { name, note, .. }) =
        (find_namespace(cx.state(), &request.namespace)?.name, request);
    check_name("queue", &name)?;
    Refusal::check_size("note", &note, limits::TEXT)?;
    let earlier = cx.state().queue_pause(&namespace, &name);
    let paused = cx.state().tenants.get(&*namespace).map_or(0, |it| it.paused_queues.len());
    if pause && earlier.is_none() && paused >= MOST_PAUSED_QUEUES {
        let message = format!("namespace {namespace} has {paused} paused queues, the most it may");
        return Err(Refusal::exhausted(message));
    }
    let is_used = cx.state().names_queue(&namespace, &name)
        || queues.in_use(cx.state(), &namespace).any(|queue| queue == name);
    let unused = (!is_used && (pause || earlier.is_none()))
        .then(|| format!("no job, run or worker uses a queue named {name:?}"));
    let PauseChange::Change { warning } =
        PauseChange::of(earlier.map(String::as_str), pause, &note)
    else {
        return Ok(Reply::with_warnings(unused));
    };
    let queue = Some(Named { namespace: namespace.clone(), name: name.clone() });
    cx.record(Kind::QueuePaused(QueuePaused { queue, note: pause.then(|| note.clone()) }));
    cx.audit(actor, &namespace, if pause { "queue.pause" } else { "queue.resume" }, &name, note);
    cx.announce(Change::QueueChanged { namespace, queue: name });
    Ok(Reply::with_warnings(unused.into_iter().chain(warning)))
}

pub(crate) fn set_limit(
    cx: &mut Context,
    (gates, formats): (&Gates, &Formats),
    actor: &str,
    request: SetLimitRequest,
) -> Result<Reply, Refusal> {
    let newer_field = newer_in("duely.v1.SetLimitRequest", [&request]);
    let (namespace, SetLimitRequest { name, value, adaptive, .. }) =
        (find_namespace(cx.state(), &request.namespace)?.name, request);
    Refusal::check_size("name", &name, limits::KEY)?;
    if name.is_empty() {
        return Err(Refusal::invalid("name: it is empty"));
    }
    let value = match adaptive {
        Some(range) => Some(first_value(cx.state(), (&namespace, &name), range, value)?),
        None => value,
    };
    let (in_namespace, named) = (Name::from(&*namespace), Name::from(&*name));
    let gate = GateKey::limit(in_namespace.clone(), named.clone());
    let is_set = cx.state().limit(&namespace, &name).is_some();
    let set = cx.state().tenants.get(&*namespace).map_or(0, |tenant| tenant.limits.len());
    if value.is_some() && !is_set && set >= MOST_LIMITS {
        let message = format!("namespace {namespace} has {set} limits set, the most it may");
        return Err(Refusal::exhausted(message));
    }
    let is_used = gates.usage(&gate).is_some() || (is_set && value.is_none());
    let warning = if is_used { None } else { unused_limit(cx.state(), &namespace, &name) };
    formats.check(cx, newer_field.as_ref())?;
    formats.raise(cx, newer_field.as_ref());
    let mut detail = value.map_or("unlimited".into(), |value| value.to_string());
    detail.extend(adaptive.map(|range| format!(", adaptive from {} to {}", range.min, range.max)));
    cx.audit(actor, &namespace, "limit.set", &name, detail);
    cx.record(Kind::LimitSet(StoredLimit { namespace, name, value, adaptive, fell_us: 0 }));
    cx.announce(Change::LimitSet { namespace: in_namespace, name: named });
    Ok(Reply::with_warnings(warning))
}

/// Checks an adaptive limit, and gives the value that it starts from.
fn first_value(
    state: &State,
    (namespace, name): (&str, &str),
    LimitRange { min, max }: LimitRange,
    given: Option<u32>,
) -> Result<u32, Refusal> {
    let set = state.tenants.get(namespace).map_or(0, |tenant| tenant.adaptive_limits.len());
    if min == 0 {
        Err(Refusal::invalid("adaptive.min: it must be at least 1, or the limit could never rise"))
    } else if max < min {
        Err(Refusal::invalid(format!("adaptive.max: {max} is less than min, which is {min}")))
    } else if let Some(value) = given.filter(|value| !(min..=max).contains(value)) {
        Err(Refusal::invalid(format!("value: {value} is not from {min} to {max}")))
    } else if set >= MOST_ADAPTIVE_LIMITS && state.adaptive_limit(namespace, name).is_none() {
        let message = format!("namespace {namespace} has {set} adaptive limits, the most it may");
        Err(Refusal::exhausted(message))
    } else {
        Ok(given.or(state.limit(namespace, name)).unwrap_or(min).clamp(min, max))
    }
}

/// The warning for a limit that no job's `limit` is likely to come to.
fn unused_limit(state: &State, namespace: &str, name: &str) -> Option<String> {
    let is_pattern = name.contains(['*', '?', '{']);
    let gives_it = |limit: &str| match is_pattern {
        true => template::render(limit, &<_>::default(), None).is_ok_and(|text| text == name),
        false => template::can_give(limit, name),
    };
    let hint = if is_pattern { ": a name is no pattern, so set each one by itself" } else { "" };
    (!state.limits_named(namespace).any(gives_it))
        .then(|| format!("no job or run uses a limit named {name:?}{hint}"))
}
