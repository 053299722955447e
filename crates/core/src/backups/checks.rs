//! Whether a backup can be restored here, and what becomes of its names.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::StoredToken;
use duely_proto::v1::{BackupPart, Namespace, Token};

use crate::context::Context;
use crate::refusal::Refusal;
use crate::state::State;
use crate::tenants::tokens::ADMIN_TOKEN_NAME;
use crate::words::count;

/// The backup's namespaces. The parts were taken one after another, so partition 0 may not have
/// listed one that a later part holds.
pub(super) fn namespaces(parts: &[BackupPart]) -> Vec<Namespace> {
    let all = parts.iter().flat_map(|part| &part.namespaces);
    BTreeMap::from_iter(all.map(|it| (&it.name, it.clone()))).into_values().collect()
}

pub(super) fn check_empty(state: &State, has_history: bool) -> Result<(), Refusal> {
    let held = match (state.jobs.len(), state.runs.len()) {
        (0, 0) if !has_history => return Ok(()),
        (0, 0) => "finished runs in its history".into(),
        (jobs, runs) => format!("{} and {}", count(jobs, "job"), count(runs, "unfinished run")),
    };
    Err(Refusal::precondition(format!(
        "the target is not empty: partition {} has {held}. Restore into a server or a cluster with \
         no job or run",
        state.partition
    )))
}

/// A run's id names its partition, so a namespace goes back to the partition that it came from.
pub(super) fn check_placements(cx: &Context, namespaces: &[Namespace]) -> Result<(), Refusal> {
    let (here, partitions) = (cx.config().partition, cx.config().partitions);
    let furthest = namespaces.iter().max_by_key(|it| it.partition);
    if let Some(Namespace { name, partition, .. }) =
        furthest.filter(|it| it.partition >= partitions)
    {
        return Err(Refusal::precondition(format!(
            "the backup has namespace {name} in partition {partition}, and the target has only {}. \
             Create the target with --partitions {}",
            count(partitions, "partition"),
            partition.saturating_add(1)
        )));
    }
    let served: BTreeSet<&String> =
        cx.state().workers.values().map(|worker| &worker.info.namespace).collect();
    match namespaces.iter().find(|it| it.partition != here && served.contains(&it.name)) {
        Some(Namespace { name, partition, .. }) => Err(Refusal::precondition(format!(
            "namespace {name} has workers in partition {here}, and the backup has it in partition \
             {partition}. Stop those workers until the restore is done"
        ))),
        None => Ok(()),
    }
}

/// The backup's tokens whose names the target uses for others, each with its old name. Both stay
/// valid, and each needs a name of its own to be revoked by.
pub(super) fn renamed_tokens(cx: &Context, staged: &State) -> Vec<(String, StoredToken)> {
    let (own, theirs) = (&cx.state().directory, &staged.directory);
    let is_taken = |name: &str| {
        own.token_hash(name).is_some()
            || (cx.config().has_admin_token && name.eq_ignore_ascii_case(ADMIN_TOKEN_NAME))
    };
    let mut renamed = Vec::<(String, StoredToken)>::new();
    for (hash, token) in &theirs.tokens {
        if own.tokens.contains_key(hash) || !is_taken(&token.name) {
            continue;
        }
        let is_free = |name: &String| !is_taken(name) && theirs.token_hash(name).is_none();
        let mut names = (1..=u32::MAX).map(|number| match number {
            1 => format!("{}-restored", token.name),
            _ => format!("{}-restored-{number}", token.name),
        });
        let name = names.find(is_free).unwrap_or_default();
        let stored =
            StoredToken { token: Some(Token { name, ..(**token).clone() }), hash: hash.clone() };
        renamed.push((token.name.clone(), stored));
    }
    renamed
}
