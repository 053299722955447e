//! An alert's life: it fires, becomes clear, and is resolved once it has stayed so.

use duely_proto::store::StoredAlert;
use duely_proto::store::alert_change::Kind;
use duely_proto::v1::{Alert, AlertKind};

use super::notices::{self, job_of};
use crate::context::{Context, Trouble};
use crate::io::Notice;
use crate::state::{AlertBook, AlertKey, JobId};
use crate::time::{Span, Time};

/// How many of a namespace's alerts are told apart. Past that, those of one kind become one.
pub(super) const ROOM: usize = 1_000;
/// The subject of such an alert. No job or queue has brackets in its name.
const OTHER: &str = "(other)";
/// No run's end can clear that one: it is clear once nothing has added to it for this long.
const OTHER_LASTS: Span = Span::secs(2);
/// A job that is still failing after this long is news again.
const REMIND_AFTER: Span = Span::secs(12 * 3600);

pub(super) fn count(book: &AlertBook, namespace: &str) -> usize {
    book.pages.get(namespace).map_or(0, |page| page.firing.len())
}

/// An alert that no route has been told of.
pub(super) fn new_alert(book: &AlertBook, trouble: Trouble, now: Time) -> StoredAlert {
    let Trouble { kind, namespace, job, subject, run, summary } = trouble;
    let mut id = format!("{namespace}/{}/{subject}", kind.word());
    // A job that had this name may still be firing under it.
    if book.firing(&namespace).flat_map(|it| &it.alert).any(|other| other.id == id) {
        id += &format!("~{}", job.0);
    }
    let (kind, since) = (kind.into(), Some(now.timestamp()));
    let alert = Alert { namespace, id, kind, subject, run, summary, since, ..Alert::default() };
    StoredAlert { alert: Some(alert), job: job.0, told_us: now.0 }
}

/// Fires the alert, unless it is firing. That one is no longer clear.
pub(crate) fn raise(cx: &mut Context, mut trouble: Trouble) {
    use AlertKind::{Deadline, Late, NoWorker, RunMissed};
    let (namespace, kind, now) = (trouble.namespace.clone(), trouble.kind, cx.wall());
    let is_meant = cx.state().maintenance(&namespace).is_some()
        && matches!(kind, Late | NoWorker | RunMissed | Deadline);
    if is_meant || !cx.watches(&namespace) {
        return;
    }
    let own_job = trouble.job;
    let is_shared = count(cx.alerts(), &namespace) >= ROOM
        && cx.alerts().get(&namespace, &trouble.key()).is_none();
    if is_shared {
        (trouble.job, trouble.subject) = (JobId(0), OTHER.into());
    }
    let known = cx.alerts().get(&namespace, &trouble.key()).cloned();
    let mut stored = known.clone().unwrap_or_else(|| new_alert(cx.alerts(), trouble.clone(), now));
    let job = if is_shared { Some(own_job) } else { job_of(cx.state(), &stored) };
    let alert = stored.alert.get_or_insert_default();
    if kind.is_of_a_run() && now - Time(stored.told_us) >= REMIND_AFTER {
        (alert.run, alert.summary, stored.told_us) = (trouble.run, trouble.summary, now.0);
        for route in &alert.routes {
            notices::queue_firing(cx, alert, route);
        }
    }
    if known.is_none() {
        log(cx, alert, "firing");
    }
    if known.is_none() || is_shared {
        notices::tell(cx, alert, job);
    }
    // Rounded, so that a flood rewrites it only once a second.
    let lapses = now.rounded_down(Span::secs(1)) + OTHER_LASTS;
    alert.clear_since = is_shared.then(|| lapses.timestamp());
    if known.as_ref() != Some(&stored) {
        cx.record_alert(&namespace, Kind::Put(stored));
    }
}

/// The alert, now clear, unless it was before or is not firing.
pub(super) fn cleared(
    book: &AlertBook,
    namespace: &str,
    key: &AlertKey,
    now: Time,
) -> Option<StoredAlert> {
    let is_wrong = |it: &&StoredAlert| it.alert.as_ref().is_some_and(|it| it.clear_since.is_none());
    let mut stored = book.get(namespace, key).filter(is_wrong)?.clone();
    stored.alert.as_mut()?.clear_since = Some(now.timestamp());
    Some(stored)
}

pub(crate) fn clear(cx: &mut Context, namespace: &str, key: &AlertKey) {
    if let Some(stored) = cleared(cx.alerts(), namespace, key, cx.wall()) {
        cx.record_alert(namespace, Kind::Put(stored));
    }
}

/// The alerts that have been clear for `span`.
pub(super) fn over(book: &AlertBook, now: Time, span: Span) -> Vec<StoredAlert> {
    let is_over = |alert: &Alert| alert.clear_since.is_some_and(|at| now - Time::of(at) >= span);
    let all = book.pages.values().flat_map(|page| page.firing.values());
    all.filter(|it| it.alert.as_ref().is_some_and(is_over)).map(|it| (**it).clone()).collect()
}

/// Ends the alert, and tells the routes that were told of it. `why` replaces the usual sentence.
pub(super) fn resolve(cx: &mut Context, stored: StoredAlert, why: Option<String>) {
    let Some(alert) = &stored.alert else { return };
    let summary = why.unwrap_or_else(|| notices::recovery(alert));
    let alert = Alert { summary, ..alert.clone() };
    for route in notices::untold(cx, &alert, job_of(cx.state(), &stored)) {
        if cx.alerts().undelivered(&alert.namespace, &route) >= notices::ROOM {
            let cause = "the route had no room for as long as the alert fired".into();
            cx.notice(Notice::AlertDropped { id: alert.id.clone(), route, cause });
        }
    }
    alert.routes.iter().for_each(|route| notices::queue(cx, &alert, route, true));
    log(cx, &alert, "resolved");
    cx.record_alert(&alert.namespace, Kind::Removed(stored));
}

/// Brings the namespace's alerts in line with its jobs and routes as they are now.
pub(super) fn review(cx: &mut Context, namespace: &str) {
    for known in Vec::from_iter(cx.alerts().firing(namespace).cloned()) {
        let (mut stored, job) = (known.clone(), job_of(cx.state(), &known));
        let alert = stored.alert.get_or_insert_default();
        if alert.subject == OTHER {
            continue;
        }
        match job {
            None if alert.kind().is_of_a_run() => {
                let name = alert.subject.split(':').next().unwrap_or_default();
                let why = format!("There is no job {name} any more");
                resolve(cx, known, Some(why));
                continue;
            }
            Some(id) if known.job != 0 => alert.subject = cx.state().jobs[&id].spec().name.clone(),
            _ => {}
        }
        notices::tell(cx, alert, job);
        if stored != known {
            cx.record_alert(namespace, Kind::Put(stored));
        }
    }
}

fn log(cx: &mut Context, alert: &Alert, status: &'static str) {
    let Alert { id, run, summary, .. } = alert.clone();
    cx.notice(Notice::Alert { id, status, run, summary });
}
