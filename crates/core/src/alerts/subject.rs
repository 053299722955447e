//! The look at all alerts that is taken each second, and the delivery of notices.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::NoticeSent;
use duely_proto::store::alert_change::Kind;
use duely_proto::v1::AlertKind;

use super::firing::{self, clear, raise};
use super::notices;
use crate::command::{AlertTry, Reply};
use crate::context::{Context, Trouble};
use crate::io::Notice;
use crate::state::{AlertKey, Job, JobId};
use crate::time::{Mono, Span};

const LOOK_EVERY: Span = Span::secs(1);
/// For this long a new leader has not heard from every worker, so what it does not see may yet be so.
const WARM_UP: Span = Span::secs(5);
/// One slow heartbeat looks like a wrong clock.
const SKEW_LASTS: Span = Span::secs(5);
/// A look waits this much longer for each running attempt that the last had to go through.
const PER_ATTEMPT: Span = Span(50);

pub(crate) struct Alerts {
    next_look: Mono,
    warm_at: Mono,
    /// Since when each thing that is wrong at present has been, under this leader.
    wrong_since: BTreeMap<(String, AlertKey), Mono>,
    /// When each namespace was last seen in maintenance.
    maintained: BTreeMap<String, Mono>,
    /// The namespaces whose jobs or routes have changed, or whose routes have room again.
    to_review: BTreeSet<String>,
    /// Why the last try failed, by namespace and route.
    faults: BTreeMap<(String, String), String>,
}

impl Alerts {
    pub fn inherit(cx: &Context) -> Alerts {
        Alerts {
            next_look: cx.mono() + LOOK_EVERY,
            warm_at: cx.mono() + WARM_UP,
            wrong_since: BTreeMap::new(),
            maintained: BTreeMap::new(),
            to_review: cx.alerts().pages.keys().cloned().collect(),
            faults: BTreeMap::new(),
        }
    }

    pub fn fault(&self, namespace: &str, route: &str) -> Option<&String> {
        self.faults.get(&(namespace.into(), route.into()))
    }

    pub fn went_wrong(&mut self, cx: &mut Context, trouble: Trouble) {
        // A run can outlive its job, and then no success will follow.
        if !cx.state().jobs.contains_key(&trouble.job) {
            self.to_review.insert(trouble.namespace.clone());
        }
        raise(cx, trouble);
    }

    pub fn jobs_changed(&mut self, cx: &Context, jobs: &BTreeSet<JobId>) {
        let concerns = |key: &AlertKey| jobs.contains(&key.job) || key.name.contains(':');
        let pages = cx.alerts().pages.iter().filter(|(_, page)| page.firing.keys().any(concerns));
        self.to_review.extend(pages.map(|(namespace, _)| namespace.clone()));
    }

    /// Any job may have changed.
    pub fn jobs_swapped(&mut self, cx: &Context) {
        self.to_review.extend(cx.alerts().pages.keys().cloned());
    }

    pub(super) fn route_changed(&mut self, namespace: &str, route: &str) {
        self.faults.remove(&(namespace.into(), route.into()));
        self.to_review.insert(namespace.into());
    }

    /// The namespaces to look at, if it is time.
    pub fn due_for_a_look(&self, cx: &Context) -> Option<Vec<String>> {
        let is_on = cx.config().alerts.has_webhook || !cx.alerts().pages.is_empty();
        (is_on && cx.mono() >= self.next_look).then(|| {
            let all = cx.state().directory.namespaces().into_iter();
            let own = all.filter(|it| it.partition == cx.config().partition).map(|it| it.name);
            own.filter(|name| cx.watches(name)).collect()
        })
    }

    /// Takes all that is wrong at present. Whatever else such a look had raised is clear, provided
    /// that the leader has taken up all that it inherited.
    pub fn look(&mut self, cx: &mut Context, troubles: Vec<Trouble>, has_taken_over: bool) {
        let (now, config) = (cx.mono(), cx.config().alerts.clone());
        let attempts: usize = cx.state().workers.values().map(|it| it.claims.len()).sum();
        self.next_look = now + LOOK_EVERY.max(Span(PER_ATTEMPT.0 * attempts as i64));
        self.maintained.retain(|_, at| now - *at <= Span(config.late));
        let maintained = cx.state().tenants.iter().filter(|(_, it)| it.maintenance.is_some());
        self.maintained.extend(maintained.map(|(name, _)| (name.to_string(), now)));

        let earlier = std::mem::take(&mut self.wrong_since);
        for trouble in troubles.into_iter().chain(cx.recent_late_starts()) {
            let key = (trouble.namespace.clone(), trouble.key());
            let since = earlier.get(&key).copied().unwrap_or(now);
            let patience = match trouble.kind {
                // The backlog that maintenance leaves gets its time to drain.
                AlertKind::Late if self.maintained.contains_key(&key.0) => continue,
                _ if cx.alerts().get(&key.0, &key.1).is_some() => Span::ZERO,
                AlertKind::NoWorker => Span(config.no_worker),
                AlertKind::ClockSkew => SKEW_LASTS,
                _ => Span::ZERO,
            };
            if self.wrong_since.insert(key, since).is_none() && now - since >= patience {
                raise(cx, trouble);
            }
        }
        if has_taken_over && now >= self.warm_at {
            self.clear_the_rest(cx);
        }
        for namespace in std::mem::take(&mut self.to_review) {
            firing::review(cx, &namespace);
        }
        for stored in firing::over(cx.alerts(), cx.wall(), Span(config.resolve_after)) {
            firing::resolve(cx, stored, None);
        }
    }

    fn clear_the_rest(&self, cx: &mut Context) {
        for (namespace, page) in cx.alerts().pages.clone() {
            // Nothing would keep these up to date.
            let is_unwatched = !cx.watches(&namespace);
            for key in page.firing.keys().filter(|key| is_unwatched || !key.kind.is_of_a_run()) {
                if !self.wrong_since.contains_key(&(namespace.clone(), key.clone())) {
                    clear(cx, &namespace, key);
                }
            }
        }
    }

    /// The reply waits for a new record, so a leader that has been deposed delivers nothing.
    pub fn next_notice(&self, cx: &mut Context, namespace: &str, route: &str) -> Reply {
        let Some(notice) = cx.alerts().next_notice(namespace, route).cloned() else {
            return Reply::Done;
        };
        cx.write_now();
        Reply::AlertNotice(Box::new((notice, cx.alerts().route(namespace, route).cloned())))
    }

    pub fn tried(&mut self, cx: &mut Context, tried: AlertTry) -> Reply {
        let AlertTry { namespace, route, notice: id, fault, is_last } = tried;
        let next = cx.alerts().next_notice(&namespace, &route).filter(|next| next.id == id);
        let Some(alert) = next.and_then(|notice| notice.alert.clone()) else { return Reply::Done };
        let key = (namespace.clone(), route.clone());
        match fault.clone() {
            Some(cause) => self.faults.insert(key, cause),
            None => self.faults.remove(&key),
        };
        if !is_last {
            return Reply::Done;
        }
        if let Some(cause) = fault {
            cx.notice(Notice::AlertDropped { id: alert.id, route: route.clone(), cause });
        }
        if cx.alerts().undelivered(&namespace, &route) >= notices::ROOM {
            self.to_review.insert(namespace.clone());
        }
        cx.record_alert(&namespace, Kind::Sent(NoticeSent { route, id }));
        Reply::Done
    }
}

/// The trouble of a job, if it has paused itself.
pub(crate) fn self_pause(job: &Job) -> Option<Trouble> {
    let note = job.pause_note.as_ref().filter(|_| job.self_paused)?;
    let (version, name) = (job.latest(), &job.spec().name);
    let note = crate::words::shortened(note, duely_proto::limits::ALERT_REASON);
    let summary = format!("Job {name} has paused itself: {note}");
    let trouble = Trouble::new(AlertKind::SelfPaused, &version.namespace, name, summary);
    Some(Trouble { job: version.job, ..trouble })
}
