//! Signals. Each is stored with its run, until one step takes it.

use duely_proto::store::event::Kind;
use duely_proto::store::{RunEnded, SignalAdded, StoredSignal, StoredStep};
use duely_proto::v1::{SendSignalResponse, Signal, StepKind};
use duely_proto::{RunId, formats, limits, or_default};

use super::recording::{put_taking, steps_of, succeeded, won_by};
use crate::bodies;
use crate::checks::{check_step_name, find_called, find_namespace, parse_run_id};
use crate::command::Reply;
use crate::context::{Change, Context};
use crate::formats::{Formats, raise_to};
use crate::refusal::Refusal;
use crate::state::State;

/// `actor` is `None` on the `submit` topic, since Kafka does not say who wrote a message.
pub(crate) fn send(
    cx: &mut Context,
    formats: &Formats,
    actor: Option<&str>,
    namespace: &str,
    signal: Signal,
) -> Result<Reply, Refusal> {
    let namespace = find_namespace(cx.state(), namespace)?.name;
    check_step_name("name", &signal.name)?;
    Refusal::check_size("id", &signal.id, limits::KEY)?;
    Refusal::check_size("data", &signal.data, limits::BODY)?;
    Refusal::check_json("data", &signal.data)?;
    let id = addressee(cx.state(), &namespace, &signal)?;
    let Some(run) = cx.state().run_in(&namespace, id) else { return Ok(Reply::NotUnfinished(id)) };
    if is_duplicate(run.signals(), &signal) {
        return Ok(Reply::Signalled(SendSignalResponse { run: id.to_string(), duplicate: true }));
    } else if run.signals().len() >= limits::SIGNALS {
        let most = limits::SIGNALS;
        return Err(Refusal::precondition(format!("run {id} is at its limit of {most} signals")));
    }
    formats.check_steps(cx, "signal", "signals")?;
    // A step's `if` can read only what the state holds.
    let inline = if run.definition.has_branches() { limits::VALUE } else { bodies::SMALL };
    let position = run.signals().len() as u32;

    raise_to(cx, formats::STEPS);
    let (name, data) = (signal.name, bodies::store(cx, id, signal.data, inline));
    let stored = StoredSignal {
        name: name.clone(),
        id: signal.id,
        data: data.clone(),
        time_us: cx.wall().0,
        taken: false,
    };
    cx.record(Kind::SignalAdded(SignalAdded { run: id.0, signal: Some(stored) }));
    match listener(cx.state(), id, &name) {
        Some(step) => {
            let step = won_by(succeeded(cx, step, data), StepKind::Signal, &name);
            put_taking(cx, id, step, Some(position));
        }
        None => cx.announce(Change::RunRead(id)),
    }
    if let Some(actor) = actor {
        cx.audit(actor, &namespace, "run.signal", &id.to_string(), name);
    }
    Ok(Reply::Signalled(SendSignalResponse { run: id.to_string(), duplicate: false }))
}

/// The step that has waited longest for a signal of this name.
fn listener(state: &State, run: RunId, name: &String) -> Option<StoredStep> {
    let waits_for_it = |step: &&StoredStep| step.wait.iter().any(|it| it.signals.contains(name));
    steps_of(state, run)?.listening().find(waits_for_it).cloned()
}

fn addressee(state: &State, namespace: &str, signal: &Signal) -> Result<RunId, Refusal> {
    let Signal { run, job, key, .. } = signal;
    match (run.is_empty(), job.is_empty(), key.is_empty()) {
        (false, true, true) => parse_run_id(run),
        (true, false, false) => {
            Refusal::check_size("job", job, limits::NAME)?;
            Refusal::check_size("key", key, limits::KEY)?;
            let known = state.keys.get(find_called(state, namespace, job)?, key);
            known.and_then(|known| known.run).ok_or_else(|| {
                Refusal::not_found(format!("job {job:?} has no run with the key {key:?}"))
            })
        }
        _ => Err(Refusal::invalid("run: give either a run's id, or a job and a key")),
    }
}

fn is_duplicate(earlier: &[StoredSignal], signal: &Signal) -> bool {
    !signal.id.is_empty() && earlier.iter().any(|earlier| earlier.id == signal.id)
}

/// The answer to a signal for a run that is not unfinished. `ended` is that run, if history has it.
pub fn signal_after_end(
    namespace: &str,
    id: RunId,
    ended: Option<&RunEnded>,
    signal: &Signal,
) -> Result<SendSignalResponse, Refusal> {
    let namespace = or_default(namespace);
    let record = ended.and_then(|ended| ended.run.as_ref()).filter(|it| it.namespace == namespace);
    let record = record.ok_or_else(|| Refusal::unknown_run(namespace, id))?;
    let remains = ended.and_then(|ended| ended.remains.as_ref());
    if remains.is_some_and(|run| is_duplicate(&run.signals, signal)) {
        return Ok(SendSignalResponse { run: id.to_string(), duplicate: true });
    }
    let state = record.state().word();
    Err(Refusal::precondition(format!("run {id} takes no signal: it has ended as {state}")))
}
