//! Between the public messages of a direct worker and those of the link.

use duely_ledger::max_silence;
use duely_proto::direct::{self, Ending, report};
use duely_proto::{AttemptToken, RunId, handler_slots, limits, or_default, v1, wire};

use crate::lease::{LEASE_TTL, MAX_LOCK_SILENCE};

/// What a worker can run besides handlers.
const ACTIONS: [&str; 4] = ["shell", "exec", "http", "pod"];
const MOST_SLOTS: u32 = limits::SLOTS;
const MOST_LOG_BYTES: usize = 64 << 10;

/// The hello that opens the worker's link. The error names the field and the cause.
pub fn link_hello(hello: direct::Hello) -> Result<wire::Hello, String> {
    if !(1..=MOST_SLOTS).contains(&hello.slots) {
        return Err(format!("slots: it must be from 1 to {MOST_SLOTS}, not {}", hello.slots));
    } else if hello.fast_slots > hello.slots {
        return Err(format!("fast_slots: it must not be more than slots, {}", hello.slots));
    } else if let Some(other) = hello.actions.iter().find(|it| !ACTIONS.contains(&it.as_str())) {
        return Err(format!("actions: {other:?} is none of {}", ACTIONS.join(", ")));
    }
    let handlers = hello.handlers.iter().map(|name| format!("handler:{name}"));
    let worker = wire::WorkerInfo {
        id: hello.id,
        name: hello.name,
        namespace: or_default(&hello.namespace).into(),
        queue: hello.queue,
        slots: hello.slots,
        fast_slots: hello.fast_slots,
        handlers: hello.actions.into_iter().chain(handlers).collect(),
        labels: hello.labels,
        secrets: hello.secrets,
        version: hello.version,
        lease_ttl_us: LEASE_TTL,
        direct: true,
        pods_fault: hello.pods_fault,
    };
    let handler_slots = handler_slots::parse(&hello.handler_slots, &worker.handlers)
        .map_err(|cause| format!("handler_slots: {cause}"))?;
    let declaration = hello.declaration.map(Box::new);
    Ok(wire::Hello {
        worker: Some(worker),
        stream: hello.stream,
        declaration,
        format: duely_proto::formats::NEWEST,
        handler_slots,
        resizable: hello.resizable,
    })
}

pub(crate) fn heartbeat(beat: &direct::Heartbeat) -> wire::Heartbeat {
    let progress = |it: &direct::Progress| {
        let fraction = if it.fraction.is_nan() { 0.0 } else { it.fraction.clamp(0.0, 1.0) };
        let progress = Some(v1::Progress { fraction, message: it.message.clone() });
        wire::ClaimProgress { claim: it.claim, progress }
    };
    wire::Heartbeat {
        id: beat.id,
        claims: [&beat.open[..], &beat.started].concat(),
        // Claims take their ids from the same counter.
        last_claim: beat.id,
        draining: beat.draining,
        starved: beat.starved.clone(),
        clock_offset_us: 0,
        progress: beat.progress.iter().map(progress).collect(),
        time_us: beat.time_us,
    }
}

pub(crate) fn start(grant: wire::Grant) -> direct::Start {
    let phase = match grant.phase() {
        wire::Phase::Main => direct::Phase::Main,
        wire::Phase::Split => direct::Phase::Split,
        wire::Phase::Map => direct::Phase::Map,
        wire::Phase::Reduce => direct::Phase::Reduce,
    };
    let range = |wire::ItemRange { list, first, count, batched }| direct::ItemRange {
        list,
        first,
        count,
        batched,
    };
    let attempt = grant.attempt.unwrap_or_default();
    direct::Start {
        claim: grant.claim,
        token: AttemptToken::encode(&attempt),
        job: grant.job,
        run_id: RunId(attempt.run).to_string(),
        task: grant.task_name,
        task_key: grant.task_key,
        attempt_number: grant.number,
        action: grant.action,
        params: grant.params,
        input: grant.input,
        due_us: grant.due_us,
        timeout_us: grant.timeout_us,
        stall_timeout_us: grant.stall_timeout_us,
        max_silence_us: max_silence(grant.lost_after_us),
        secrets: grant.secrets,
        shard: grant.shard,
        shards: grant.shards,
        phase: phase.into(),
        items: grant.items.map(range),
        lock: grant.lock,
        fencing_token: grant.fencing_token,
        max_lock_silence_us: MAX_LOCK_SILENCE,
        state: grant.state,
        checkpoint: grant.checkpoint,
        traceparent: grant.traceparent,
        step_name: grant.step,
        memory: grant.memory,
        follow_up: grant.follow_up,
        offered_us: grant.offered_us,
        granted_us: grant.granted_us,
        input_reference: grant.input_reference,
        has_steps: grant.has_steps,
        cancelled: grant.cancelled,
        pod_attempt: grant.pod_attempt,
        adopts: grant.adopts,
    }
}

/// The error says why the attempt must fail.
pub(crate) fn report(kind: report::Kind) -> Result<wire::report::Kind, String> {
    Ok(match kind {
        report::Kind::Outcome(it) => wire::report::Kind::Outcome(outcome(it)),
        report::Kind::Checkpoint(checkpoint) => wire::report::Kind::Checkpoint(checkpoint),
        report::Kind::Items(it) => wire::report::Kind::Items(items(it)?),
        report::Kind::Step(it) => wire::report::Kind::Step(it),
        report::Kind::AcceptedUs(started_us) => {
            wire::report::Kind::Accepted(wire::Accepted { started_us })
        }
    })
}

fn outcome(outcome: direct::Outcome) -> wire::Outcome {
    let ending = match outcome.ending() {
        Ending::Unspecified => wire::Ending::Unspecified,
        Ending::Succeeded => wire::Ending::Succeeded,
        Ending::Failed => wire::Ending::Failed,
        Ending::TimedOut => wire::Ending::TimedOut,
        Ending::Stalled => wire::Ending::Stalled,
        Ending::Cancelled => wire::Ending::Killed,
        Ending::Interrupted => wire::Ending::Interrupted,
        Ending::Lost => wire::Ending::Lost,
        Ending::HandedBack => wire::Ending::HandedBack,
        Ending::Suspended => wire::Ending::Suspended,
    };
    wire::Outcome {
        ending: ending.into(),
        started_us: outcome.started_us,
        ended_us: outcome.ended_us,
        exit_code: outcome.exit_code,
        error: outcome.error,
        result: one_line(outcome.result),
        state: outcome.state,
        checkpoint: None,
        no_retry: outcome.no_retry,
        retry_after_us: outcome.retry_after_us,
        items: outcome.items,
        log_cut: outcome.log_cut,
        result_reference: outcome.result_reference,
        steps: outcome.steps,
        pod_ended: outcome.pod_ended,
        cpu_wait_us: outcome.cpu_wait_us,
    }
}

fn items(direct::Items { first, items }: direct::Items) -> Result<wire::Items, String> {
    let bytes: usize = items.iter().map(String::len).sum();
    if items.len() > limits::CHUNK_ITEMS || (items.len() > 1 && bytes > limits::ITEM_CHUNK) {
        let (most, most_bytes) = (limits::CHUNK_ITEMS, limits::ITEM_CHUNK);
        return Err(format!("items: a chunk may have {most} items and {most_bytes} bytes at most"));
    }
    for (item, number) in items.iter().zip(u64::from(first)..) {
        if item.len() > limits::VALUE {
            let (size, most) = (item.len(), limits::VALUE);
            return Err(format!("item {number}: {size} bytes is over the limit of {most}"));
        }
        serde_json::from_str::<&serde_json::value::RawValue>(item)
            .map_err(|cause| format!("item {number}: it is not JSON: {cause}"))?;
    }
    Ok(wire::Items { first, items: items.into_iter().map(one_line).collect() })
}

/// Items and results are read back one a line. In JSON, a line break can only be spacing.
fn one_line(json: String) -> String {
    if json.contains(['\n', '\r']) { json.replace(['\n', '\r'], " ") } else { json }
}

pub(crate) fn log(log: direct::Log) -> Result<wire::LogChunk, String> {
    let direct::Log { token, sequence, data, last } = log;
    let attempt = AttemptToken::decode(&token).ok_or("log.token: it is not from a start")?;
    if data.len() > MOST_LOG_BYTES {
        return Err(format!(
            "log.data: {} bytes is over the limit of {MOST_LOG_BYTES}",
            data.len()
        ));
    }
    Ok(wire::LogChunk { secret: attempt.secret, sequence, data, last, run: attempt.run })
}

/// The status message of a stream whose hello is invalid.
pub(crate) fn summary(errors: &[direct::DeclarationError]) -> String {
    let first = errors.first().map(direct::DeclarationError::to_string).unwrap_or_default();
    match errors.len() {
        0 | 1 => first,
        count => format!("{first} (and {} more)", count - 1),
    }
}
