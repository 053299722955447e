//! Reads a request's body within bounds of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use duely_proto::limits;
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::error::{Problem, Result};

/// The limit for all but the requests that carry job files, batches of runs or a large value.
pub(super) const SMALL: usize = 1024 * 1024;
/// The limit for a request with one value. Within a JSON string, escapes can triple its size.
pub(super) const WITH_VALUE: usize = 4 * limits::BODY;
/// A body gets this long, and one more second for each [`BYTES_A_SECOND`] that have arrived.
const GRACE: Duration = Duration::from_secs(5);
const BYTES_A_SECOND: f64 = 128.0 * 1024.0;
/// How long a body may stall, and how long a large one waits for a permit.
const STALL: Duration = Duration::from_secs(10);
/// A gRPC message follows a compression flag and its length.
const GRPC_PREFIX: usize = 5;

/// A whole body. Keep it until the request is answered: it holds a large request's permit.
pub(super) struct Received {
    pub bytes: Bytes,
    _permit: Option<OwnedSemaphorePermit>,
}

pub(super) async fn json(
    large: &Arc<Semaphore>,
    headers: &HeaderMap,
    body: Body,
    limit: usize,
) -> Result<Received, Problem> {
    // A form on another site can post any text, but not under this type.
    let kind = headers.get(header::CONTENT_TYPE);
    let declared = (kind.and_then(|kind| kind.to_str().ok()?.split(';').next()))
        .is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"));
    if !(declared || kind.is_none() && body.is_end_stream()) {
        let status = Status::invalid_argument("Content-Type: it must be application/json");
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, status));
    }
    Ok(raw(large, body, limit).await?)
}

/// A body of any type. Only for a request that proves who made it by more than a cookie.
pub(super) async fn raw(large: &Arc<Semaphore>, body: Body, limit: usize) -> Result<Received> {
    let length = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    check_size(length, limit)?;
    read(large, body, |bytes| check_size(bytes.len(), limit)).await
}

/// One framed message. One that is too long is refused from its first bytes.
pub(super) async fn grpc(large: &Arc<Semaphore>, body: Body, limit: usize) -> Result<Received> {
    let check = |bytes: &[u8]| {
        let Some([_, length @ ..]) = bytes.first_chunk::<GRPC_PREFIX>() else { return Ok(()) };
        check_size((u32::from_be_bytes(*length) as usize).max(bytes.len() - GRPC_PREFIX), limit)
    };
    read(large, body, check).await
}

fn check_size(size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Status::out_of_range(format!("the request is over the limit of {limit} bytes")))
}

async fn read(
    large: &Arc<Semaphore>,
    body: Body,
    check: impl Fn(&[u8]) -> Result<()>,
) -> Result<Received> {
    let mut chunks = body.into_data_stream();
    let (mut bytes, mut held, mut start) = (Vec::new(), None, Instant::now());
    loop {
        let earned = Duration::from_secs_f64(bytes.len() as f64 / BYTES_A_SECOND);
        let deadline = (start + GRACE + earned).min(Instant::now() + STALL);
        let chunk = timeout_at(deadline, chunks.next())
            .await
            .map_err(|_| Status::deadline_exceeded("the request's body arrived too slowly"))?;
        let Some(chunk) = chunk else { return Ok(Received { bytes: bytes.into(), _permit: held }) };
        let chunk = chunk.map_err(|_| Status::invalid_argument("the request's body broke off"))?;
        bytes.extend_from_slice(&chunk);
        check(&bytes)?;
        if bytes.len() > SMALL + GRPC_PREFIX && held.is_none() {
            let asked = Instant::now();
            let Ok(Ok(permit)) = timeout_at(asked + STALL, large.clone().acquire_owned()).await
            else {
                return Err(Status::unavailable("this master is busy with other large requests"));
            };
            held = Some(permit);
            start += asked.elapsed();
        }
    }
}
