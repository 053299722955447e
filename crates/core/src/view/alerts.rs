//! What is wrong at present, and the alerts and routes as users see them.

use std::collections::BTreeSet;

use duely_proto::alerts::FLAG_ROUTE;
use duely_proto::v1::{self, AlertKind, AlertRouteStatus, Finding, Level, ListAlertsResponse};

use super::cluster;
use super::sources::View;
use crate::alerts::{Alerts, ROOM_FOR_NOTICES, self_pause};
use crate::context::{Context, Trouble};
use crate::io::AlertConfig;
use crate::time::{Span, Time};
use crate::words::{count, span};

/// How many of a route's undelivered notices are listed.
const LISTED: usize = 100;

/// What only a look at the present can find.
pub(crate) fn troubles(view: &View, config: &AlertConfig, namespace: &str) -> Vec<Trouble> {
    let of_queues =
        cluster::queues(view, namespace).into_iter().filter_map(|it| of_queue(config, it));
    let self_paused = view.state.self_paused_jobs(namespace).filter_map(|job| self_pause(job));
    let mut troubles = Vec::from_iter(of_queues.chain(self_paused));
    let mut long_running = BTreeSet::new();
    for (worker, session) in view.workers.all(view.state) {
        let (name, offset) = (&worker.info.name, session.clock_offset);
        if worker.info.namespace != namespace {
            continue;
        }
        if offset.abs() > Span(config.clock_skew) {
            let side = if offset > Span::ZERO { "ahead of" } else { "behind" };
            let summary =
                format!("Worker {name}'s clock is {} {side} the leader's", span(offset.abs()));
            troubles.push(Trouble::new(AlertKind::ClockSkew, namespace, name, summary));
        }
        for at in worker.claims.values() {
            let Some(attempt) = view.state.attempt(*at) else { continue };
            let age = view.now.wall - Time(attempt.granted_us.max(attempt.accepted_us));
            if age <= Span(config.long_running) {
                continue;
            }
            let definition = &view.state.runs[&at.run].definition;
            let (job, run) = (&definition.spec.name, at.run);
            if long_running.insert((definition.job, job)) {
                let summary = format!("Run {run} of job {job} has run for {} on {name}", span(age));
                let trouble = Trouble::new(AlertKind::LongRunning, namespace, job, summary);
                troubles.push(Trouble { job: definition.job, run: run.to_string(), ..trouble });
            }
        }
    }
    troubles
}

fn of_queue(config: &AlertConfig, queue: v1::Queue) -> Option<Trouble> {
    let v1::Queue { namespace, name, workers, backlog, unservable, .. } = &queue;
    let stranded = if *workers == 0 { backlog.max(unservable) } else { unservable };
    let (kind, summary) = match Span::of(queue.oldest_wait) {
        _ if queue.paused => return None,
        _ if *stranded > 0 => (
            AlertKind::NoWorker,
            format!("No worker can run {stranded} of the tasks in queue {name}"),
        ),
        wait if wait > Span(config.late) => (
            AlertKind::Late,
            format!("A task in queue {name} has waited {} for a slot", span(wait)),
        ),
        _ => return None,
    };
    Some(Trouble::new(kind, namespace, name, summary))
}

pub(crate) fn list(cx: &Context, namespace: &str) -> ListAlertsResponse {
    let book = cx.alerts();
    let lines = || book.pages.get(namespace).into_iter().flat_map(|it| it.undelivered.values());
    let oldest = lines().flat_map(|line| line.iter().take(LISTED));
    let mut alerts = Vec::from_iter(book.firing(namespace).filter_map(|it| it.alert.clone()));
    alerts.sort_by_key(|alert| std::cmp::Reverse(Time::of(alert.since)));
    ListAlertsResponse {
        alerts,
        undelivered: oldest.map(|notice| (**notice).clone()).collect(),
        undelivered_total: lines().map(|line| line.len() as u32).sum(),
        watched: cx.watches(namespace),
        journalled: cx.journals_alerts(),
    }
}

/// The flag's route is among them, if the leader has it.
pub(crate) fn routes(cx: &Context, alerts: &Alerts, namespace: &str) -> Vec<AlertRouteStatus> {
    let config = &cx.config().alerts;
    let of_flag = config.has_webhook.then(|| {
        let kinds = AlertKind::ALL.into_iter().filter(|kind| !config.muted.contains(kind));
        v1::AlertRoute {
            namespace: namespace.into(),
            name: FLAG_ROUTE.into(),
            service: v1::AlertService::Webhook.into(),
            kinds: kinds.filter(|_| !config.muted.is_empty()).map(i32::from).collect(),
            ..<_>::default()
        }
    });
    let status = |route: v1::AlertRoute| AlertRouteStatus {
        undelivered: cx.alerts().undelivered(namespace, &route.name) as u32,
        fault: alerts.fault(namespace, &route.name).cloned().unwrap_or_default(),
        route: Some(route),
    };
    cx.alerts().routes(namespace).cloned().chain(of_flag).map(status).collect()
}

/// What is wrong with a route, if anything.
pub fn alert_route_finding(status: &AlertRouteStatus) -> Option<Finding> {
    let (name, is_full) =
        (&status.route.as_ref()?.name, status.undelivered as usize >= ROOM_FOR_NOTICES);
    let mut sentence = match &status.fault[..] {
        // The master tells of the flag's faults, as one of its own problems.
        _ if name == FLAG_ROUTE && !is_full => return None,
        "" if is_full => format!("Alert route {name} takes notices too slowly."),
        "" => return None,
        fault => format!("Alerts do not reach route {name}: {fault}."),
    };
    if status.undelivered > 0 {
        sentence += &format!(" Waiting: {}.", count(status.undelivered, "notice"));
    }
    if is_full {
        sentence += " Until it has room, it is told of no new alert.";
    }
    Some(Finding {
        level: if is_full { Level::Error } else { Level::Warning }.into(),
        cause: "alert_route".into(),
        sentence,
        subject_kind: "alert_route".into(),
        subject: name.clone(),
    })
}
