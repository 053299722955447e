//! Alerts and their routes.

use duely_core::{Command, Reply, alert_route_finding};
use duely_proto::v1::*;
use tonic::Status;

use super::call::{Call, off_thread};
use super::error::{Result, unexpected};
use super::table::methods;
use crate::observe::{note_unusable_secrets, send_test};

methods! {
    ListAlerts: Viewer, leader, list;
    ListAlertRoutes: Viewer, leader, list_routes;
    SetAlertRoute: Admin, leader, set;
    DeleteAlertRoute: Admin, leader, delete;
    TestAlertRoute: Admin, leader, test;
}

async fn list(call: Call, request: NamespaceRequest) -> Result<ListAlertsResponse> {
    Ok(call.inspect(move |leader, _| leader.alerts(&request.namespace)).await?.0)
}

async fn routes(call: &Call, namespace: String) -> Result<Vec<AlertRouteStatus>> {
    let (mut routes, _) = call.inspect(move |leader, _| leader.alert_routes(&namespace)).await?;
    let dir = call.api.master.settings().api.webhook_secrets.clone();
    off_thread(move || {
        note_unusable_secrets(dir.as_deref(), &mut routes);
        routes
    })
    .await
}

async fn list_routes(call: Call, request: NamespaceRequest) -> Result<ListAlertRoutesResponse> {
    Ok(ListAlertRoutesResponse { routes: routes(&call, request.namespace).await? })
}

/// For the namespace's status, on its leader.
pub(super) async fn findings(call: &Call, namespace: &str) -> Result<Vec<Finding>> {
    Ok(routes(call, namespace.into()).await?.iter().filter_map(alert_route_finding).collect())
}

async fn set(call: Call, route: AlertRoute) -> Result<Done> {
    let (namespace, name) = (route.namespace.clone(), route.name.clone());
    let mut done = call.perform(Command::SetAlertRoute(route)).await?;
    // The route is stored, so a failure of this look must not read as a refusal.
    let all = routes(&call, namespace).await.unwrap_or_default();
    let own = all.into_iter().find(|it| it.route.as_ref().is_some_and(|it| it.name == name));
    let fault = own.map(|status| status.fault).filter(|fault| !fault.is_empty());
    done.warnings.extend(fault.map(|fault| format!("route {name} cannot deliver yet: {fault}")));
    if call.api.master.settings().api.public_url.is_none() {
        done.warnings.push("the leader has no --public-url, so alerts have no link".into());
    }
    Ok(done)
}

async fn delete(call: Call, request: NameRequest) -> Result<Done> {
    call.perform(Command::DeleteAlertRoute(request)).await
}

async fn test(call: Call, request: NameRequest) -> Result<Done> {
    let route = match call.command(Command::TestAlertRoute(request)).await? {
        Reply::AlertRoute(route) => route,
        other => return Err(unexpected(other)),
    };
    send_test(&call.api.master, &route).await.map(|()| Done::default()).map_err(|cause| {
        Status::failed_precondition(format!("the test did not reach route {}: {cause}", route.name))
    })
}
