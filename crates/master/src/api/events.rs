//! Emitting events, and listing what they have started.

use duely_core::{Command, Reply};
use duely_proto::v1::{EmitRequest, EmitResponse, ListEventsRequest, ListEventsResponse};
use tonic::Status;

use super::body;
use super::call::Call;
use super::error::{Result, unexpected};
use super::history::failed;
use super::table::methods;

methods! {
    Emit: Operator, leader, emit, body_limit(body::WITH_VALUE), repeatable_if(has_id);
    ListEvents: Viewer, leader, list;
}

fn has_id(request: &EmitRequest) -> bool {
    request.event.as_ref().is_some_and(|event| !event.id.is_empty())
}

async fn emit(call: Call, request: EmitRequest) -> Result<EmitResponse> {
    if request.event.is_none() {
        return Err(Status::invalid_argument("event: it is missing"));
    }
    match call.command(Command::Emit(request)).await? {
        Reply::Emitted(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}

async fn list(call: Call, request: ListEventsRequest) -> Result<ListEventsResponse> {
    let ((), offset) = call.inspect(|_, _| ()).await?;
    call.history_at(offset).await?.list_events(request).await.map_err(failed)
}
