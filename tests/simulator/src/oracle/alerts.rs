//! A failure fires its alert in the batch that ends the run, and a success clears it there. Each
//! route's notices of an alert alternate, and its receiver gets every one, in order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use duely_proto::store::alert_change::Kind;
use duely_proto::store::{AlertChange, RunEnded, StoredAlert};
use duely_proto::v1::{AlertKind, AlertNotice, RunState};

use super::Oracle;

/// The route that takes every alert. Once it is set, it stays.
pub const EVERYTHING: &str = "everything";

/// A job's id, or else the name of a follow-up.
type Subject = (u32, String);

#[derive(Default)]
pub struct Alerts {
    routes: BTreeMap<String, Route>,
    /// Whether each job's `run_failed` is clear, while it is firing.
    failing: BTreeMap<Subject, bool>,
    /// What that must be by the end of this batch.
    owed: BTreeMap<Subject, bool>,
    /// Every notice that was committed, and the epochs whose leaders delivered it.
    deliveries: BTreeMap<String, BTreeSet<u64>>,
}

#[derive(Default)]
struct Route {
    /// The alerts whose last notice said that they are firing.
    open: BTreeSet<String>,
    /// The notices that the journal does not have as sent.
    waiting: VecDeque<String>,
}

impl Alerts {
    pub fn has_route(&self, name: &str) -> bool {
        self.routes.contains_key(name)
    }

    pub fn has_undelivered(&self) -> bool {
        self.routes.values().any(|route| !route.waiting.is_empty())
    }

    pub(super) fn run_ended(&mut self, ended: &RunEnded) {
        let head = ended.remains.as_ref().and_then(|remains| remains.head.as_ref());
        let Some((head, run)) = head.zip(ended.run.as_ref()) else { return };
        let subject = subject(head.job, &run.job);
        match run.state() {
            RunState::Failed if self.has_route(EVERYTHING) => self.owe(subject, false),
            RunState::Succeeded if self.failing.contains_key(&subject) => self.owe(subject, true),
            _ => {}
        }
    }

    fn owe(&mut self, subject: Subject, is_clear: bool) {
        if self.failing.get(&subject) != Some(&is_clear) {
            self.owed.insert(subject, is_clear);
        }
    }

    pub(super) fn check_batch_is_whole(&self) {
        check!(self.owed.is_empty(), "alert-with-its-run", "to be clear or not: {:?}", self.owed);
    }

    fn told(&self, stored: &StoredAlert) -> BTreeSet<&String> {
        let id = &stored.alert.as_ref().expect("a leader wrote it").id;
        self.routes.iter().filter(|(_, it)| it.open.contains(id)).map(|(name, _)| name).collect()
    }
}

fn subject(job: u32, name: &str) -> Subject {
    (job, if job == 0 { name.into() } else { String::new() })
}

pub(super) fn changed(oracle: &mut Oracle, change: AlertChange) {
    let alerts = &mut oracle.alerts;
    match change.kind.expect("a leader wrote it") {
        Kind::RoutePut(route) => drop(alerts.routes.entry(route.name).or_default()),
        Kind::RouteDeleted(name) => drop(alerts.routes.remove(&name)),
        Kind::Put(stored) => {
            let (told, alert) = (alerts.told(&stored), stored.alert.clone().unwrap_or_default());
            let is_whole = told == alert.routes.iter().collect()
                && (!alerts.has_route(EVERYTHING) || told.iter().any(|name| *name == EVERYTHING));
            check!(is_whole, "alert-once", "{alert:?} was told to {told:?}");
            if alert.kind() == AlertKind::RunFailed {
                let (subject, is_clear) =
                    (subject(stored.job, &alert.subject), alert.clear_since.is_some());
                alerts.owed.retain(|other, owed| (other, *owed) != (&subject, is_clear));
                alerts.failing.insert(subject, is_clear);
            }
        }
        Kind::Removed(stored) => {
            let (told, alert) = (alerts.told(&stored), stored.alert.clone().unwrap_or_default());
            check!(told.is_empty(), "alert-once", "{told:?} never hear that {} is over", alert.id);
            if alert.kind() == AlertKind::RunFailed {
                alerts.failing.remove(&subject(stored.job, &alert.subject));
            }
        }
        Kind::Queued(AlertNotice { id, route: name, resolved, alert, .. }) => {
            let (alert, route) = (alert.unwrap_or_default().id, alerts.routes.get_mut(&name));
            let route = route.unwrap_or_else(|| panic!("[alert-once] there is no route {name}"));
            let alternates =
                if resolved { route.open.remove(&alert) } else { route.open.insert(alert.clone()) };
            check!(alternates, "alert-once", "{name} is told the same of {alert} twice in a row");
            route.waiting.push_back(id.clone());
            let earlier = alerts.deliveries.insert(id, BTreeSet::new());
            check!(earlier.is_none(), "alert-once", "two notices have one id");
            oracle.count(if resolved { "alerts resolved" } else { "alerts fired" });
        }
        Kind::Sent(sent) => {
            let first = alerts.routes.get_mut(&sent.route).and_then(|it| it.waiting.pop_front());
            let has_arrived =
                first.as_ref() == Some(&sent.id) && !alerts.deliveries[&sent.id].is_empty();
            check!(has_arrived, "alert-delivered", "{sent:?} is on record, and did not arrive");
        }
    }
}

/// A receiver has taken the notice from the leader of this epoch.
pub fn received(oracle: &mut Oracle, notice: &AlertNotice, epoch: u64) {
    let Alerts { routes, deliveries, .. } = &mut oracle.alerts;
    let id = &notice.id;
    let Some(epochs) = deliveries.get_mut(id) else {
        panic!("[alert-delivered] {id} is not committed")
    };
    let is_repeat = !epochs.is_empty();
    check!(epochs.insert(epoch), "alert-once", "one leader delivers {id} twice");
    let waiting = routes.get(&notice.route).into_iter().flat_map(|route| &route.waiting);
    let overtakes = waiting.skip(1).any(|later| later == id);
    check!(!overtakes, "alert-delivered", "{id} arrives before an earlier notice");
    if is_repeat {
        oracle.count("notices repeated under their id");
    }
}
