//! Who is told of an alert.

use duely_proto::alerts::FLAG_ROUTE;
use duely_proto::store::StoredAlert;
use duely_proto::store::alert_change::Kind;
use duely_proto::v1::{Alert, AlertKind, AlertNotice, AlertRoute};
use rand::RngExt;

use crate::context::Context;
use crate::state::{JobId, State};

/// A route with this many notices waiting is told of no further alert until it has room. Recoveries
/// are always queued, and there is at most one for each alert that is firing.
pub(crate) const ROOM: usize = 2_048;

/// The job that an alert is about, while it exists. An HTTP follow-up, `JOB:FIELD`, counts as its job.
pub(super) fn job_of(state: &State, stored: &StoredAlert) -> Option<JobId> {
    let alert = stored.alert.as_ref()?;
    match stored.job {
        0 => Some(state.job_named(&alert.namespace, alert.subject.split_once(':')?.0)?.0),
        id => Some(JobId(id)).filter(|id| state.jobs.contains_key(id)),
    }
}

/// The routes that take an alert about this job, or about none, and have not been told.
pub(super) fn untold(cx: &Context, alert: &Alert, job: Option<JobId>) -> Vec<String> {
    let (kind, flags) = (alert.kind(), &cx.config().alerts);
    let job = job.and_then(|id| cx.state().jobs.get(&id)).filter(|_| kind.subject() == "job");
    let spec = job.map(|job| job.spec());
    let has_label = |(key, value): (&String, &String)| {
        spec.as_ref().is_some_and(|it| it.labels.get(key) == Some(value))
    };
    let takes = |route: &&AlertRoute| {
        (route.kinds.is_empty() || route.kinds.contains(&alert.kind))
            && route.labels.iter().all(has_label)
    };
    let stored = cx.alerts().routes(&alert.namespace).filter(takes).map(|route| &route.name[..]);
    let flag = (flags.has_webhook && !flags.muted.contains(&kind)).then_some(FLAG_ROUTE);
    let is_new = |name: &&str| alert.routes.iter().all(|told| told != name);
    stored.chain(flag).filter(is_new).map(String::from).collect()
}

/// Tells those of them that have room.
pub(super) fn tell(cx: &mut Context, alert: &mut Alert, job: Option<JobId>) {
    for route in untold(cx, alert, job) {
        if queue_firing(cx, alert, &route) {
            alert.routes.push(route);
        }
    }
}

/// False if the route has no room.
pub(super) fn queue_firing(cx: &mut Context, alert: &Alert, route: &str) -> bool {
    let has_room = cx.alerts().undelivered(&alert.namespace, route) < ROOM;
    if has_room {
        queue(cx, alert, route, false);
    }
    has_room
}

pub(super) fn queue(cx: &mut Context, alert: &Alert, route: &str, resolved: bool) {
    let notice = AlertNotice {
        id: format!("{:032x}", cx.rng().random::<u128>()),
        route: route.into(),
        resolved,
        alert: Some(Alert { routes: Vec::new(), clear_since: None, ..alert.clone() }),
        time: Some(cx.wall().timestamp()),
    };
    cx.record_alert(&alert.namespace, Kind::Queued(notice));
}

/// The sentence of a recovery notice.
pub(super) fn recovery(alert: &Alert) -> String {
    let subject = &alert.subject;
    match alert.kind() {
        AlertKind::RunFailed => format!("Job {subject} no longer fails"),
        AlertKind::RunMissed => format!("Job {subject} runs again"),
        AlertKind::Deadline => format!("Job {subject} has succeeded since its deadline passed"),
        AlertKind::SelfPaused => format!("Job {subject} is no longer paused by its failures"),
        AlertKind::LongRunning => format!("Job {subject} has no long-running attempt any more"),
        AlertKind::Late => format!("Queue {subject} is no longer late"),
        AlertKind::NoWorker => format!("Queue {subject} has no task without a worker any more"),
        AlertKind::ClockSkew => format!("Worker {subject}'s clock is right again, or it has left"),
        AlertKind::Test | AlertKind::Unspecified => format!("The alert about {subject} is over"),
    }
}
