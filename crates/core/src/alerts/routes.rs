//! Setting, deleting and testing a route.

use duely_proto::alerts::{ROUTING_KEY_LENGTH, SEVERITIES};
use duely_proto::formats::{self, NewerField};
use duely_proto::store::alert_change::Kind;
use duely_proto::v1::{AlertKind, AlertRoute, AlertService, NameRequest};

use super::subject::Alerts;
use crate::checks::{check_name, find_namespace};
use crate::command::Reply;
use crate::context::Context;
use crate::formats::Formats;
use crate::refusal::Refusal;
use crate::words::count;

/// How many routes a namespace may have.
const MOST: usize = 100;

/// Puts the route in its usual form.
fn check(route: &mut AlertRoute) -> Result<(), Refusal> {
    check_name("name", &route.name)?;
    if route.secret.is_empty() {
        route.secret = route.name.clone();
    }
    // Someone may have pasted the URL or the key itself, so it is neither stored nor repeated.
    let is_a_key = route.secret.len() == ROUTING_KEY_LENGTH
        && route.secret.bytes().all(|letter| letter.is_ascii_alphanumeric());
    if is_a_key || check_name("secret", &route.secret).is_err() {
        return Err(Refusal::invalid(
            "secret: give the name of a file in the masters' --webhook-secrets, such as team-slack. \
             The URL or the routing key goes in that file",
        ));
    }
    if route.service() == AlertService::Unspecified {
        return Err(Refusal::invalid("service: give slack, pagerduty or webhook"));
    }
    duely_spec::validate_labels("labels", &route.labels)
        .map_err(|cause| Refusal::invalid(cause.to_string()))?;
    route.kinds.sort_unstable();
    route.kinds.dedup();
    for kind in route.kinds.iter().map(|kind| AlertKind::try_from(*kind).unwrap_or_default()) {
        AlertKind::parse(kind.word()).map_err(|it| Refusal::invalid(format!("kinds: {it}")))?;
        if kind.subject() != "job" && !route.labels.is_empty() {
            return Err(Refusal::invalid(format!(
                "kinds: {} is about a {}, so a route with labels would never get it",
                kind.word(),
                kind.subject()
            )));
        }
    }
    route.severity = route.severity.trim().to_ascii_lowercase();
    match &route.severity[..] {
        "" => Ok(()),
        _ if route.service() != AlertService::Pagerduty => {
            Err(Refusal::invalid("severity: only a route to PagerDuty has one"))
        }
        word if SEVERITIES.contains(&word) => Ok(()),
        _ => Err(Refusal::invalid(format!("severity: give one of {}", SEVERITIES.join(", ")))),
    }
}

pub(crate) fn set(
    cx: &mut Context,
    (alerts, formats): (&mut Alerts, &Formats),
    actor: &str,
    mut route: AlertRoute,
) -> Result<Reply, Refusal> {
    let namespace = find_namespace(cx.state(), &route.namespace)?.name;
    route.namespace = namespace.clone();
    check(&mut route)?;
    match cx.alerts().route(&namespace, &route.name) {
        Some(known) if *known == route => return Ok(Reply::Done),
        None if cx.alerts().routes(&namespace).count() >= MOST => {
            let message = format!("namespace {namespace} has {MOST} routes, which is the limit");
            return Err(Refusal::exhausted(message));
        }
        _ => {}
    }
    let newer = NewerField { path: "route".into(), format: formats::ALERTS };
    formats.check(cx, Some(&newer))?;
    formats.raise(cx, Some(&newer));
    let (service, secret) = (route.service().word(), &route.secret);
    let detail = format!("{} to {service}, by the secret {secret}", route.filter());
    cx.audit(actor, &namespace, "alert_route.set", &route.name, detail);
    alerts.route_changed(&namespace, &route.name);
    cx.record_alert(&namespace, Kind::RoutePut(route));
    Ok(Reply::Done)
}

fn find(cx: &Context, request: &NameRequest) -> Result<AlertRoute, Refusal> {
    let (namespace, name) = (find_namespace(cx.state(), &request.namespace)?.name, &request.name);
    check_name("name", name)?;
    cx.alerts().route(&namespace, name).cloned().ok_or_else(|| {
        Refusal::not_found(format!("there is no alert route {name:?} in namespace {namespace}"))
    })
}

pub(crate) fn delete(
    cx: &mut Context,
    alerts: &mut Alerts,
    actor: &str,
    request: &NameRequest,
) -> Result<Reply, Refusal> {
    let AlertRoute { namespace, name, .. } = find(cx, request)?;
    let warnings = remove(cx, alerts, &namespace, name.clone());
    cx.audit(actor, &namespace, "alert_route.delete", &name, warnings.join("; "));
    Ok(Reply::with_warnings(warnings))
}

/// Deletes the routes of a namespace that is gone, and adds what is lost by that to the reply.
pub(crate) fn delete_all(
    cx: &mut Context,
    alerts: &mut Alerts,
    namespace: &str,
    reply: Reply,
) -> Reply {
    let namespace = duely_proto::or_default(namespace);
    let mut warnings = if let Reply::Warned(warnings) = reply { warnings } else { Vec::new() };
    for name in Vec::from_iter(cx.alerts().routes(namespace).map(|route| route.name.clone())) {
        warnings.extend(remove(cx, alerts, namespace, name));
    }
    Reply::with_warnings(warnings)
}

/// Gives a warning for each thing that the route will now never hear.
fn remove(cx: &mut Context, alerts: &mut Alerts, namespace: &str, name: String) -> Vec<String> {
    let firing = cx.alerts().firing(namespace).flat_map(|stored| &stored.alert);
    let open = firing.filter(|alert| alert.routes.contains(&name)).count();
    let waiting = cx.alerts().undelivered(namespace, &name);
    let warnings = [
        (waiting, format!("route {name} loses {}", count(waiting, "undelivered notice"))),
        (
            open,
            format!("route {name} will hear of no recovery for {}", count(open, "firing alert")),
        ),
    ];
    alerts.route_changed(namespace, &name);
    cx.record_alert(namespace, Kind::RouteDeleted(name));
    warnings.into_iter().filter(|(number, _)| *number > 0).map(|(_, warning)| warning).collect()
}

/// Puts the test on record. The master then sends it.
pub(crate) fn test(cx: &mut Context, actor: &str, request: &NameRequest) -> Result<Reply, Refusal> {
    let route = find(cx, request)?;
    cx.audit(actor, &route.namespace, "alert_route.test", &route.name, String::new());
    Ok(Reply::AlertRoute(Box::new(route)))
}
