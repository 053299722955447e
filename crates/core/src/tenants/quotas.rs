//! The quotas that follow from the state alone: on unfinished runs, their bytes, and queues.

use std::collections::BTreeSet;

use duely_proto::v1::Namespace;

use crate::context::Context;
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::state::{Name, State};

pub(super) fn quotas(state: &State, namespace: &str) -> Namespace {
    state.directory.namespace(namespace).unwrap_or_default()
}

/// Refuses more unfinished runs, or more bytes in them, than the quotas leave room for.
pub(crate) fn check_room(
    cx: &Context,
    namespace: &str,
    runs: u64,
    bytes: u64,
) -> Result<(), Refusal> {
    let (quotas, own) = (quotas(cx.state(), namespace), cx.state().counts(namespace));
    let (config, all_runs) = (cx.config(), cx.state().runs.len() as u64);
    let bounds = [
        (true, config.max_pending_runs, all_runs, runs, "runs"),
        (false, quotas.max_pending_runs, own.pending_runs, runs, "runs"),
        (true, config.max_pending_bytes, cx.state().pending_bytes, bytes, "bytes"),
        (false, quotas.max_pending_bytes(), own.pending_bytes, bytes, "bytes"),
    ];
    for (is_clusters, most, used, more, unit) in bounds {
        if most != 0 && more != 0 && used + more > most {
            let whose = match is_clusters {
                true => "the cluster's limit".into(),
                false => format!("namespace {namespace}'s quota"),
            };
            let advice = match runs {
                _ if more <= most => "",
                1 => ", and it never fits, since it is larger than that by itself",
                _ => ", and it never fits: split it into smaller requests",
            };
            let message = format!("this would pass {whose} of {most} pending {unit}{advice}");
            return Err(Refusal::exhausted(message));
        }
    }
    Ok(())
}

/// Refuses new queues past the quota. Jobs are about to leave those in `vacated`.
pub(crate) fn check_queues(
    cx: &Context,
    queues: &Queues,
    namespace: &str,
    wanted: BTreeSet<Name>,
    vacated: &BTreeSet<Name>,
) -> Result<(), Refusal> {
    let mut after: BTreeSet<&str> = queues.in_use(cx.state(), namespace).collect();
    let exists = |name: &str| after.contains(name) || cx.state().names_queue(namespace, name);
    let Some(new) = wanted.iter().find(|name| !exists(name)) else { return Ok(()) };
    let named = cx.state().queues_named(namespace);
    let kept = named.filter(|(name, _)| !vacated.contains(*name));
    after.extend(kept.map(|(name, _)| name).chain(wanted.iter().map(|name| &**name)));
    let own = Some(quotas(cx.state(), namespace).max_queues()).filter(|quota| *quota != 0);
    let (after, most) = (after.len(), own.unwrap_or(cx.config().max_queues));
    if after <= most as usize {
        return Ok(());
    }
    Err(Refusal::exhausted(format!(
        "queue: with {new:?}, namespace {namespace} would use {after} queues, over its quota \
             of {most}; share queues, or raise it with `duely namespace set --max-queues`"
    )))
}
