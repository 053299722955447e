//! What will fire, maintenance, and counts by label.

use axum::extract::Request;
use duely_proto::v1;
use serde::Deserialize;

use super::request::{Answer, Params, answer, read, span};
use crate::api::call::Call;
use crate::api::{body, upkeep};

pub(super) async fn upcoming(call: Call, mut params: Params) -> Answer {
    let request = v1::ListUpcomingRequest {
        namespace: params.text("namespace"),
        within: params.parsed("within", span)?,
        job: params.text("job"),
        labels: params.pairs("label")?,
        limit: params.number("limit")?,
        page: params.text("page"),
        buckets: params.number("buckets")?,
    };
    params.finish()?;
    answer(upkeep::ListUpcoming.call(&call, request).await?).await
}

pub(super) async fn labels(call: Call, mut params: Params) -> Answer {
    let (namespace, key) = (params.text("namespace"), params.text("key"));
    params.finish()?;
    answer(upkeep::ListLabels.call(&call, v1::ListLabelsRequest { namespace, key }).await?).await
}

pub(super) async fn maintenance(call: Call, params: Params) -> Answer {
    let request = v1::NamespaceRequest { namespace: params.only_namespace()? };
    answer(upkeep::GetMaintenance.call(&call, request).await?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Switch {
    on: bool,
    note: Option<String>,
}

pub(super) async fn set_maintenance(call: Call, params: Params, request: Request) -> Answer {
    call.caller.require(upkeep::SetMaintenance.need)?;
    let namespace = params.only_namespace()?;
    let (Switch { on, note }, _held) = read::<Switch>(&call, request, body::SMALL).await?;
    let request = v1::SetMaintenanceRequest { namespace, on, note: note.unwrap_or_default() };
    answer(upkeep::SetMaintenance.call(&call, request).await?).await
}
