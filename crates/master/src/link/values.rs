//! Reads and writes the values that are too large for a worker's stream.

use std::sync::Arc;
use std::time::Duration;

use duely_core::{Command, Refusal, RefusalKind};
use duely_proto::bodies::{Reference, full_size};
use duely_proto::direct::{Lines, ReadValueRequest, ValuePiece, WrittenValue};
use duely_proto::limits;
use futures::stream::{self, StreamExt, TryStreamExt};
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::calls::{Replies, Result, Running, attempt_of, running};
use crate::Master;
use crate::api::{Caller, off_thread};
use crate::bodies::unreadable;

/// How many values a master holds at once, and how many of those may be over [`SMALL`].
const AT_ONCE: usize = 128;
const LARGE_AT_ONCE: usize = 8;
const SMALL: usize = 1 << 20;
/// How long a value may take to arrive, and how long each of its pieces.
const FOR_A_VALUE: Duration = Duration::from_secs(90);
const FOR_A_PIECE: Duration = Duration::from_secs(15);

pub(crate) async fn read(
    master: &Master,
    caller: &Caller,
    ReadValueRequest { token, reference }: ReadValueRequest,
) -> Result<Replies<Lines>> {
    let Running { run, partition, offset, .. } =
        running(master, caller, &attempt_of(&token)?, |_, _| Some(())).await?;
    if full_size(&reference) > limits::REQUEST {
        return Err(Status::invalid_argument("reference: it is not one that a master gave"));
    }
    let text = partition.history().expansion(run, &reference, offset).await.map_err(unreadable)?;
    let pieces = stream::try_unfold(text, async |mut text| {
        let piece = text.next().await.map_err(unreadable)?;
        Ok(piece.map(|data| (Lines { data }, text)))
    });
    Ok(pieces.boxed())
}

/// Bounds the memory that values take on their way in.
pub(crate) struct Uploads {
    all: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Uploads {
    fn default() -> Uploads {
        Uploads { all: Semaphore::new(AT_ONCE).into(), large: Semaphore::new(LARGE_AT_ONCE).into() }
    }
}

/// A value that has arrived whole, and has not been checked.
pub(crate) struct Upload {
    pub token: String,
    data: Vec<u8>,
    _permits: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

impl Uploads {
    pub async fn receive(&self, mut pieces: Replies<ValuePiece>) -> Result<Upload> {
        let (permit, deadline) = (take_permit(&self.all)?, Instant::now() + FOR_A_VALUE);
        let (mut token, mut data, mut large) = (None, Vec::new(), None);
        loop {
            let next = timeout_at(deadline.min(Instant::now() + FOR_A_PIECE), pieces.try_next());
            let slow = |_| Status::deadline_exceeded("the value arrived too slowly");
            let Some(piece) = next.await.map_err(slow)?? else { break };
            let size = data.len() + piece.data.len();
            if size > limits::BODY {
                let message = format!("the value is over the limit of {} bytes", limits::BODY);
                return Err(Status::invalid_argument(message));
            } else if size > SMALL && large.is_none() {
                large = Some(take_permit(&self.large)?);
            }
            token.get_or_insert(piece.token);
            data.extend(piece.data);
        }
        Ok(Upload { token: token.unwrap_or_default(), data, _permits: (permit, large) })
    }
}

/// It does not wait: a stream that is not read would use up the window of its whole connection.
fn take_permit(permits: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    let busy = |_| Status::unavailable("this master is busy with other large values");
    permits.clone().try_acquire_owned().map_err(busy)
}

impl Upload {
    /// For passing it on to the leader. There is at least one.
    pub fn pieces(&self) -> Vec<ValuePiece> {
        let starts = (0..self.data.len().max(1)).step_by(limits::BODY_CHUNK);
        starts.map(|start| self.piece(start)).collect()
    }

    fn piece(&self, start: usize) -> ValuePiece {
        let token = if start == 0 { self.token.clone() } else { String::new() };
        let end = self.data.len().min(start + limits::BODY_CHUNK);
        ValuePiece { token, data: self.data[start..end].into() }
    }
}

pub(crate) async fn write(
    master: &Master,
    caller: &Caller,
    Upload { token, data, _permits }: Upload,
) -> Result<WrittenValue> {
    let attempt = attempt_of(&token)?;
    let Running { partition, .. } = running(master, caller, &attempt, |_, _| Some(())).await?;
    let data = off_thread(move || json_on_one_line(data)).await??;
    let body = rand::random();
    // Each chunk is committed before the next is sent, so that no batch waits behind the value.
    for (index, chunk) in data.chunks(limits::BODY_CHUNK).enumerate() {
        let (attempt, position) = (attempt.clone(), (index * limits::BODY_CHUNK) as u32);
        let command = Command::AddChunk { attempt, body, position, data: chunk.into() };
        partition.command(String::new(), command).await.map_err(refused)?;
    }
    Ok(WrittenValue { reference: Reference { body, size: data.len() as u32 }.to_string() })
}

/// In JSON, a line break can only be white space.
fn json_on_one_line(data: Vec<u8>) -> Result<Vec<u8>> {
    let invalid = |cause: String| Status::invalid_argument(format!("the value is not {cause}"));
    let text = String::from_utf8(data).map_err(|cause| invalid(format!("UTF-8: {cause}")))?;
    serde_json::from_str::<&RawValue>(&text).map_err(|cause| invalid(format!("JSON: {cause}")))?;
    let mut data = text.into_bytes();
    data.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    Ok(data)
}

/// A value that was written in part is never referred to, so it is safe to write it again.
fn refused(Refusal { kind, message }: Refusal) -> Status {
    match kind {
        RefusalKind::NotLeader | RefusalKind::Unknown => Status::unavailable(message),
        RefusalKind::NotFound => Status::not_found(message),
        RefusalKind::Invalid => Status::invalid_argument(message),
        _ => Status::failed_precondition(message),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    fn pieces(sizes: &[usize]) -> Replies<ValuePiece> {
        let piece = |size: &usize| Ok(ValuePiece { token: "t".into(), data: vec![b'1'; *size] });
        stream::iter(Vec::from_iter(sizes.iter().map(piece))).boxed()
    }

    #[test]
    fn a_value_must_be_json_and_loses_only_its_line_breaks() {
        let checked = |data: &[u8]| json_on_one_line(data.into());
        assert_eq!(checked(b"[1.10,\r\n \"a\\n\"]\n").unwrap(), b"[1.10, \"a\\n\"]");
        for (data, cause) in [(&b"\"\xff\""[..], "UTF-8"), (b"1\n2", "JSON"), (b"", "JSON")] {
            let refusal = checked(data).unwrap_err();
            assert!(refusal.message().starts_with(&format!("the value is not {cause}: ")));
        }
    }

    #[tokio::test]
    async fn a_value_may_have_exactly_the_limit_and_is_passed_on_whole() {
        let uploads = Uploads::default();
        let over = uploads.receive(pieces(&[limits::BODY, 1])).await.err().unwrap();
        assert_eq!(over.message(), "the value is over the limit of 8388608 bytes");
        let upload = uploads.receive(pieces(&[limits::BODY - 1, 1])).await.unwrap();
        let again = uploads.receive(stream::iter(upload.pieces()).map(Ok).boxed()).await.unwrap();
        assert!(again.token == "t" && again.data == vec![b'1'; limits::BODY]);
    }

    #[tokio::test]
    async fn large_values_take_turns_and_leave_room_for_small_ones() {
        let (uploads, mut held) = (Uploads::default(), Vec::new());
        for _ in 0..LARGE_AT_ONCE {
            held.push(uploads.receive(pieces(&[SMALL + 1])).await.unwrap());
        }
        let refusal = uploads.receive(pieces(&[SMALL, 1])).await.err().unwrap();
        assert_eq!(refusal.code(), Code::Unavailable);
        assert!(uploads.receive(pieces(&[SMALL])).await.is_ok());
        held.pop();
        assert!(uploads.receive(pieces(&[SMALL, 1])).await.is_ok());
    }
}
