//! The steps of a restore in one partition.

use std::sync::Arc;

use duely_proto::backup::{self, FIRST_FORMAT, restored_secret};
use duely_proto::formats::{NEWEST, NewerField};
use duely_proto::store::event::Kind;
use duely_proto::store::{
    BackupRecord, RestoreBegun, RestoreDropped, RestoreFinished, RestoreStaged, StoredLog,
};
use duely_proto::v1::restore_request::Step;
use duely_proto::v1::{RestoreBegin, RestoreRequest, RestoreResponse};
use duely_proto::wire::{Ending, LogChunk};
use duely_proto::{RunId, log_id};
use rand::RngExt;

use super::checks::{check_empty, check_placements, namespaces, renamed_tokens};
use super::counters;
use super::taking::audit_everywhere;
use crate::attempts::{Attempts, ending};
use crate::command::{AccessChange, Command, Reply};
use crate::context::Context;
use crate::formats::Formats;
use crate::io::Notice;
use crate::records::attempt_record;
use crate::refusal::{Refusal, RefusalKind};
use crate::state::{FORMER_WORKER, Restoring, TaskRef};
use crate::time::{Mono, Span, Time};
use crate::words::moment;

/// A restore that has sent nothing for this long is dropped.
const PATIENCE: Span = Span::secs(60);

pub(crate) struct Restores {
    /// When the restore that is under way was last heard from.
    heard: Mono,
    has_finished: bool,
}

impl Restores {
    pub fn new(now: Mono) -> Restores {
        Restores { heard: now, has_finished: false }
    }

    /// Whether the state has been replaced, so that all that the subjects derived from it is stale.
    pub fn has_finished(&self) -> bool {
        self.has_finished
    }

    /// While a restore is under way, the partition must stay empty and its namespaces in place.
    pub fn allow(&self, cx: &Context, command: &Command) -> Result<(), Refusal> {
        match command {
            Command::Sync
            | Command::MastersListed(_)
            | Command::Restore { .. }
            | Command::DrainWorker(_)
            | Command::NextAlertNotice { .. }
            | Command::AlertTried(_)
            | Command::Access(
                AccessChange::SignIn { .. }
                | AccessChange::SignOut { .. }
                | AccessChange::EndSessions { .. },
            )
            | Command::RevokeToken(_) => Ok(()),
            _ => check_not_restoring(cx),
        }
    }

    pub fn drop_if_silent(&self, cx: &mut Context) {
        if cx.mono() - self.heard >= PATIENCE {
            drop_restore(cx, &format!("nothing came for {PATIENCE}"));
        }
    }

    /// `has_history` says whether history has a finished run.
    pub fn take(
        &mut self,
        cx: &mut Context,
        formats: &Formats,
        actor: &str,
        request: RestoreRequest,
        has_history: bool,
    ) -> Result<Reply, Refusal> {
        let RestoreRequest { id, dry_run, step, .. } = request;
        let step = step.ok_or_else(|| Refusal::invalid("step: it is missing"))?;
        if id == 0 {
            return Err(Refusal::invalid("id: give a random number that is not 0"));
        } else if dry_run && !matches!(step, Step::Begin(_) | Step::Finish(_)) {
            return Err(Refusal::invalid("dry_run: only `begin` and `finish` have one"));
        }
        let mut answer = RestoreResponse { partitions: cx.config().partitions, ..<_>::default() };
        let mut logs = Vec::new();
        match step {
            Step::Begin(begin) => {
                let backup = begin.parts.first().map(|part| part.backup);
                answer.restored = cx.state().restored.is_some_and(|it| Some(it.backup) == backup);
                let is_repeated = under_way(cx, id).is_ok();
                if !(is_repeated || (answer.restored && begin.resume)) {
                    let (begun, format) = check_begin(cx, formats, &begin, has_history)?;
                    if !dry_run {
                        drop_restore(cx, "another restore began");
                        formats.raise(cx, Some(&format));
                        let (actor, salt) = (actor.into(), cx.rng().random::<[u8; 16]>().into());
                        cx.record(Kind::RestoreBegun(RestoreBegun { id, actor, salt, ..begun }));
                    }
                }
            }
            Step::Record(bytes) => logs = stage(cx, id, &bytes)?,
            Step::KeepAlive(_) => drop(under_way(cx, id)?),
            Step::Abandon(_) if under_way(cx, id).is_ok() => drop_restore(cx, "it was given up"),
            Step::Abandon(_) => {}
            Step::Finish(_) if cx.state().restored.is_some_and(|it| it.id == id) => {
                answer.restored = true;
            }
            Step::Finish(finish) => {
                answer.warnings = finish_restore(cx, id, finish.paused, dry_run)?;
                (answer.restored, self.has_finished) = (!dry_run, !dry_run);
            }
        }
        if under_way(cx, id).is_ok() {
            self.heard = cx.mono();
        }
        Ok(Reply::Restored(answer, logs))
    }
}

/// Refuses a change for now, if a restore is under way.
pub(crate) fn check_not_restoring(cx: &Context) -> Result<(), Refusal> {
    if !cx.state().is_restoring() {
        return Ok(());
    }
    let message = format!(
        "a restore is under way: try again when it is done. One that was cut off is dropped after \
         {PATIENCE}"
    );
    Err(Refusal::new(RefusalKind::NotLeader, message))
}

fn under_way(cx: &Context, id: u64) -> Result<Arc<Restoring>, Refusal> {
    cx.state().restoring.clone().filter(|it| it.begun.id == id).ok_or_else(|| {
        Refusal::conflict(format!(
            "this restore was dropped, because it sent nothing for {PATIENCE} or another began"
        ))
    })
}

/// Gives most of the event that would begin the restore, and the format that it needs.
fn check_begin(
    cx: &Context,
    formats: &Formats,
    RestoreBegin { parts, .. }: &RestoreBegin,
    has_history: bool,
) -> Result<(RestoreBegun, NewerField), Refusal> {
    let first = parts.first().filter(|first| first.partitions as usize == parts.len());
    let first = first.ok_or_else(|| Refusal::invalid("parts: give all that the backup has"))?;
    let format = parts.iter().map(|part| part.format).fold(FIRST_FORMAT, u32::max);
    if format > NEWEST {
        return Err(Refusal::precondition(backup::BackupError::Newer(format).to_string()));
    }
    // What history has during a restore is that restore's own.
    check_empty(cx.state(), has_history && !cx.state().is_restoring())?;
    let namespaces = namespaces(parts);
    check_placements(cx, &namespaces)?;
    let format = NewerField { path: "restore".into(), format };
    formats.check(cx, Some(&format))?;
    let begun = RestoreBegun {
        backup: first.backup,
        taken_us: Time::of(first.taken).0,
        has_part: cx.config().partition < first.partitions,
        namespaces,
        floor: cx.outbox().committed_offset(),
        ..RestoreBegun::default()
    };
    Ok((begun, format))
}

fn drop_restore(cx: &mut Context, cause: &str) {
    let Some(restoring) = cx.state().restoring.clone() else { return };
    let RestoreBegun { actor, backup, floor, .. } = &restoring.begun;
    cx.record(Kind::RestoreDropped(RestoreDropped { floor: *floor }));
    audit_everywhere(cx, actor, "backup.abandon", *backup, cause);
}

/// Stages the next record. Gives its logs, even for one that was staged before: they do not go
/// through the journal, so their first delivery may have failed.
fn stage(cx: &mut Context, id: u64, bytes: &[u8]) -> Result<Vec<LogChunk>, Refusal> {
    let restoring = under_way(cx, id)?;
    let (salt, next) = (restoring.begun.salt.clone(), restoring.records);
    let BackupRecord { backup, partition, index, state, mut history, logs, last, .. } =
        backup::decode(bytes).map_err(|cause| Refusal::invalid(format!("record: {cause}")))?;
    if (backup, partition) != (restoring.begun.backup, cx.config().partition) {
        return Err(Refusal::invalid("record: it is of another backup or partition"));
    } else if index > next || (index == next && restoring.has_last_record) {
        return Err(Refusal::invalid(format!("record: number {index} is out of place")));
    }
    // With a second handle on it, applying the event would have to copy it.
    drop(restoring);
    if index == next {
        for event in history.iter_mut().flat_map(|batch| &mut batch.events) {
            if let Some(Kind::TaskSettled(settled)) = &mut event.kind
                && let Some(attempt) = &mut settled.attempt
            {
                attempt.log_id = log_id(&restored_secret(&salt, attempt.log_id));
            }
        }
        cx.record(Kind::RestoreStaged(RestoreStaged { state, history, last }));
    }
    if let Some(fault) = under_way(cx, id)?.fault {
        let cause = format!("the backup's state does not load: {fault}");
        drop_restore(cx, &cause);
        return Err(Refusal::invalid(format!("record: {cause}")));
    }
    let chunk = |StoredLog { run, log_id, sequence, data, last }| {
        let secret = restored_secret(&salt, log_id);
        LogChunk { secret, sequence, data, last, run }
    };
    Ok(logs.into_iter().map(chunk).collect())
}

/// Gives the warnings.
fn finish_restore(
    cx: &mut Context,
    id: u64,
    paused: bool,
    dry_run: bool,
) -> Result<Vec<String>, Refusal> {
    let restoring = under_way(cx, id)?;
    let Restoring { begun, snapshot, has_last_record, .. } = &*restoring;
    let is_whole = !begun.has_part || (*has_last_record && snapshot.is_whole);
    let staged = cx.state().staged.clone().filter(|_| is_whole).ok_or_else(|| {
        Refusal::precondition("the backup is torn: its last records have not come")
    })?;
    check_empty(cx.state(), false)?;
    check_placements(cx, &begun.namespaces)?;
    let epoch = staged.epoch(snapshot.header.as_ref().map_or(0, |header| header.epoch));
    let counters = counters::restart(cx, &staged, epoch)?;
    let renamed = renamed_tokens(cx, &staged);
    let warnings = renamed.iter().filter_map(|(old, stored)| {
        let new = &stored.token.as_ref()?.name;
        Some(format!("the target has a token {old} of its own, so the backup's is named {new}"))
    });
    let warnings = warnings.collect();
    if !dry_run {
        let taken = moment(Time(begun.taken_us));
        let pause_note = paused.then(|| format!("restored from the backup of {taken}"));
        cx.record(Kind::RestoreFinished(RestoreFinished { pause_note, ..counters }));
        renamed.into_iter().for_each(|(_, stored)| cx.record(Kind::TokenPut(stored)));
        let detail = format!("taken {taken}{}", if paused { "; every job is paused" } else { "" });
        audit_everywhere(cx, &begun.actor, "backup.restore", begun.backup, &detail);
    }
    Ok(warnings)
}

/// Declares lost those attempts of an inherited run that were running when its backup was taken.
pub(crate) fn lose_former_attempts(cx: &mut Context, attempts: &mut Attempts, id: RunId) {
    let state = cx.state();
    let is_former =
        |at: &TaskRef| state.attempt(*at).is_some_and(|it| it.worker == FORMER_WORKER.0);
    let running = state.runs.get(&id).into_iter().flat_map(|run| run.running_tasks(id));
    for at in running.filter(is_former).collect::<Vec<_>>() {
        let Some(attempt) = attempt_record(cx.state(), at) else { continue };
        let error = "it was running when the backup was taken, and cannot report after the restore";
        let (run, task, worker) = (attempt.run, attempt.task, attempt.worker);
        cx.notice(Notice::AttemptLost { run, task, worker });
        attempts.end(cx, at, ending(Ending::Lost, error));
    }
}
