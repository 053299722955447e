//! The `Scheduler` service over gRPC.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::Response;
use prost::bytes::{Buf, BufMut};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use super::call::Call;
use super::error::{Result, shortened};
use super::{Api, body, methods};

pub(super) const PREFIX: &str = "/duely.v1.Scheduler/";

pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub(super) fn refuse(status: Status) -> Response {
    shortened(status).into_http()
}

pub(super) async fn rpc(State(api): State<Arc<Api>>, request: Request) -> Response {
    unary(api, request).await.unwrap_or_else(refuse)
}

async fn unary(api: Arc<Api>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let method = methods::find(parts.uri.path().trim_start_matches(PREFIX))?;
    // A form on another site can post any bytes, but not under this type.
    if !is_grpc(&parts.headers) {
        return Err(Status::invalid_argument("Content-Type: it must be application/grpc"));
    }
    let body = body::grpc(&api, body, method.body_limit()).await?;
    let call = &Call::new(api, &parts);
    let service = tower::service_fn(|request: tonic::Request<Bytes>| async move {
        method.grpc(call, request.into_inner()).await.map(tonic::Response::new).map_err(shortened)
    });
    let mut server = tonic::server::Grpc::new(Encoded).max_decoding_message_size(usize::MAX);
    let request = Request::from_parts(parts, Body::from(body.bytes.clone()));
    Ok(server.unary(service, request).await.map(Body::new))
}

/// Leaves messages encoded, so that one copy of the transport serves every method.
pub(super) struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Encoded;
    type Decoder = Encoded;

    fn encoder(&mut self) -> Encoded {
        Encoded
    }

    fn decoder(&mut self) -> Encoded {
        Encoded
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<()> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
