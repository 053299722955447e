//! Decodes a method's request and encodes its answer, for gRPC and for JSON.

use axum::body::Bytes;
use axum::response::Response;
use duely_proto::rpc::Rpc;
use futures::future::BoxFuture;
use prost::Message;
use serde::Serialize;
use tonic::Status;

use super::auth::Need;
use super::call::{Call, off_thread};
use super::error::Result;
use super::method::Method;
use super::{entry_limit, json};

/// A larger message is converted where it cannot hold up the workers' links.
pub(super) const INLINE_BYTES: usize = 64 * 1024;

/// A method, whatever its messages are.
pub(super) trait Endpoint: Sync {
    fn name(&self) -> &'static str;
    fn need(&self) -> Need;
    fn body_limit(&self) -> usize;
    fn grpc<'a>(&'a self, call: &'a Call, message: Bytes) -> BoxFuture<'a, Result<Bytes>>;
    fn json<'a>(&'a self, call: &'a Call, body: Bytes) -> BoxFuture<'a, Result<Response>>;
}

impl<R: Rpc> Endpoint for Method<R> {
    fn name(&self) -> &'static str {
        R::NAME
    }

    fn need(&self) -> Need {
        self.need
    }

    fn body_limit(&self) -> usize {
        self.body_limit
    }

    fn grpc<'a>(&'a self, call: &'a Call, message: Bytes) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let request = decode(message, entry_limit::protobuf, |bytes| {
                R::Request::decode(bytes)
                    .map_err(|cause| Status::invalid_argument(cause.to_string()))
            });
            match self.call(call, request.await?).await? {
                answer if answer.encoded_len() <= INLINE_BYTES => Ok(answer.encode_to_vec().into()),
                answer => off_thread(move || answer.encode_to_vec().into()).await,
            }
        })
    }

    fn json<'a>(&'a self, call: &'a Call, body: Bytes) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            let request = decode(body, entry_limit::json, json::parse).await?;
            json_answer(self.call(call, request).await?).await
        })
    }
}

pub(super) async fn json_answer(answer: impl Message + Serialize + 'static) -> Result<Response> {
    if answer.encoded_len() <= INLINE_BYTES {
        return json::answer(&answer);
    }
    off_thread(move || json::answer(&answer)).await?
}

async fn decode<Q: Message + 'static>(
    bytes: Bytes,
    check: fn(&[u8]) -> Result<()>,
    decode: fn(&[u8]) -> Result<Q>,
) -> Result<Q> {
    if bytes.len() <= INLINE_BYTES {
        return decode(&bytes);
    }
    off_thread(move || check(&bytes).and_then(|()| decode(&bytes))).await?
}
