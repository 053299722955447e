//! Picks from a batch the events that history needs, and decodes them.

use bytes::Bytes;
use duely_proto::TaskId;
use duely_proto::store::{AttemptDetached, WorkerServed, WorkerSlotsSet};
use duely_proto::store::{
    BodyChunk, BodyHeld, EventTaken, ItemsAdded, JobsRenamed, RestoreDropped, StoredRun,
    TaskSettled,
};
use duely_proto::v1::AuditEntry;
use duely_proto::wire::{Phase, WorkerInfo};
use prost::{DecodeError, Message};

use super::view::{self, Kind};

/// An event that history needs, with its encoding where that is what gets stored.
#[allow(clippy::large_enum_variant, reason = "the largest is also the commonest")]
pub enum Change {
    /// The journal's first event.
    Founded,
    Settled(TaskSettled, Bytes),
    Ended(view::RunEnded, Bytes),
    Reopened(u64),
    Items(ItemsAdded),
    ItemsReleased(u64),
    /// Only counted.
    Step(view::StoredStep),
    Chunk(BodyChunk),
    Held(BodyHeld),
    BodiesDropped(u64),
    Audit(AuditEntry),
    Event(Box<EventTaken>, Bytes),
    Detached(AttemptDetached),
    Joined(Box<WorkerInfo>),
    Left(u64),
    Resized(WorkerSlotsSet),
    Served(WorkerServed),
    NamespaceDeleted(Bytes),
    Renamed(JobsRenamed),
    /// Batches from a backup, each with its time.
    Restored(Vec<(i64, Vec<Change>)>),
    /// With the offset from which restored rows came.
    RestoreDropped(i64),
}

impl Change {
    /// Of those that [may be](may_be_of_map): whether the tasks of a map may read it.
    pub fn is_of_map(&self) -> bool {
        !matches!(self, Change::Settled(it, _) if TaskId(it.task).phase() != Phase::Map)
    }
}

pub fn may_be_of_map(kind: &Kind) -> bool {
    use Kind::{BodyChunk, BodyHeld, ItemsAdded, TaskSettled};
    matches!(kind, ItemsAdded(_) | TaskSettled(_) | BodyChunk(_) | BodyHeld(_))
}

/// Decodes a whole batch before any of it is applied. Gives its time too.
pub fn decode(batch: Bytes, wanted: fn(&Kind) -> bool) -> Result<(i64, Vec<Change>), DecodeError> {
    let batch = view::Batch::decode(batch)?;
    // A change is large, so growing the list would cost much copying.
    let count = batch.events.iter().filter(|event| event.kind.is_some()).count();
    let mut changes = Vec::with_capacity(count);
    for kind in batch.events.into_iter().filter_map(|event| event.kind).filter(wanted) {
        changes.push(change(kind)?);
    }
    Ok((batch.time_us, changes))
}

fn change(kind: Kind) -> Result<Change, DecodeError> {
    Ok(match kind {
        Kind::Founded(_) => Change::Founded,
        Kind::TaskSettled(body) => Change::Settled(Message::decode(&body[..])?, body),
        Kind::RunEnded(body) => Change::Ended(Message::decode(body.clone())?, body),
        Kind::RunReopened(body) => {
            Change::Reopened(StoredRun::decode(body)?.head.unwrap_or_default().id)
        }
        Kind::ItemsAdded(body) => Change::Items(Message::decode(body)?),
        Kind::ItemsReleased(run) => Change::ItemsReleased(run),
        Kind::StepPut(body) => Change::Step(view::StepPut::decode(body)?.step),
        Kind::BodyChunk(body) => Change::Chunk(Message::decode(body)?),
        Kind::BodyHeld(body) => Change::Held(Message::decode(body)?),
        Kind::BodiesDropped(run) => Change::BodiesDropped(run),
        Kind::Audit(body) => Change::Audit(Message::decode(body)?),
        Kind::EventTaken(body) => Change::Event(Box::new(EventTaken::decode(&body[..])?), body),
        Kind::AttemptDetached(body) => Change::Detached(Message::decode(body)?),
        Kind::WorkerJoined(body) => Change::Joined(Message::decode(body)?),
        Kind::WorkerLeft(id) => Change::Left(id),
        Kind::WorkerSlotsSet(body) => Change::Resized(Message::decode(body)?),
        Kind::WorkerServed(body) => Change::Served(Message::decode(body)?),
        Kind::NamespaceDeleted(name) => Change::NamespaceDeleted(name),
        Kind::JobsRenamed(body) => Change::Renamed(Message::decode(body)?),
        Kind::RestoreStaged(body) => {
            let batches = view::RestoreStaged::decode(body)?.history.into_iter();
            Change::Restored(batches.map(|it| decode(it, is_restorable)).collect::<Result<_, _>>()?)
        }
        Kind::RestoreDropped(body) => Change::RestoreDropped(RestoreDropped::decode(body)?.floor),
    })
}

/// A backup deletes no row.
fn is_restorable(kind: &Kind) -> bool {
    matches!(
        kind,
        Kind::TaskSettled(_)
            | Kind::RunEnded(_)
            | Kind::ItemsAdded(_)
            | Kind::ItemsReleased(_)
            | Kind::BodyChunk(_)
            | Kind::BodyHeld(_)
            | Kind::Audit(_)
            | Kind::EventTaken(_)
            | Kind::WorkerServed(_)
    )
}
