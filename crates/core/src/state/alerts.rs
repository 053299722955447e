//! Each namespace's routes, firing alerts and undelivered notices.

use std::sync::Arc;

use duely_proto::renames::Renames;
use duely_proto::store::alert_change::Kind;
use duely_proto::store::{AlertChange, StoredAlert};
use duely_proto::v1::{AlertKind, AlertNotice, AlertRoute};
use imbl::{OrdMap, Vector};

use super::ids::JobId;

/// What sets an alert apart in its namespace. A job goes by its id, which outlasts a rename.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AlertKey {
    /// 0 unless it is about a job.
    pub job: JobId,
    pub kind: AlertKind,
    /// Empty if it is about a job.
    pub name: String,
}

impl AlertKey {
    pub fn new(kind: AlertKind, job: JobId, subject: &str) -> AlertKey {
        AlertKey { job, kind, name: if job.0 == 0 { subject.into() } else { String::new() } }
    }

    pub fn of(stored: &StoredAlert) -> Option<AlertKey> {
        let alert = stored.alert.as_ref()?;
        Some(AlertKey::new(alert.kind(), JobId(stored.job), &alert.subject))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AlertPage {
    pub routes: OrdMap<String, Arc<AlertRoute>>,
    pub firing: OrdMap<AlertKey, Arc<StoredAlert>>,
    /// By route, the oldest first. None is empty.
    pub undelivered: OrdMap<String, Vector<Arc<AlertNotice>>>,
}

/// A page for each namespace that has anything on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AlertBook {
    pub pages: OrdMap<String, AlertPage>,
}

impl AlertBook {
    pub fn get(&self, namespace: &str, key: &AlertKey) -> Option<&StoredAlert> {
        self.pages.get(namespace)?.firing.get(key).map(Arc::as_ref)
    }

    pub fn route(&self, namespace: &str, name: &str) -> Option<&AlertRoute> {
        self.pages.get(namespace)?.routes.get(name).map(Arc::as_ref)
    }

    pub fn routes(&self, namespace: &str) -> impl Iterator<Item = &AlertRoute> {
        self.pages.get(namespace).into_iter().flat_map(|it| it.routes.values().map(Arc::as_ref))
    }

    pub fn firing(&self, namespace: &str) -> impl Iterator<Item = &StoredAlert> {
        self.pages.get(namespace).into_iter().flat_map(|it| it.firing.values().map(Arc::as_ref))
    }

    /// The notice that the route is to get next.
    pub fn next_notice(&self, namespace: &str, route: &str) -> Option<&AlertNotice> {
        self.pages.get(namespace)?.undelivered.get(route)?.front().map(Arc::as_ref)
    }

    pub fn undelivered(&self, namespace: &str, route: &str) -> usize {
        self.pages.get(namespace).and_then(|it| it.undelivered.get(route)).map_or(0, Vector::len)
    }

    pub fn apply(&mut self, change: &AlertChange) {
        let page = self.pages.entry(change.namespace.clone()).or_default();
        change.kind.iter().for_each(|kind| page.apply(kind));
        if page.routes.is_empty() && page.firing.is_empty() && page.undelivered.is_empty() {
            self.pages.remove(&change.namespace);
        }
    }

    /// The alerts of an HTTP follow-up go by its name, `JOB:FIELD`, since it has no job of its own.
    pub(super) fn rename_follow_ups(&mut self, namespace: &str, renames: &Renames) {
        let Some(page) = self.pages.get_mut(namespace) else { return };
        let renamed = Vec::from_iter(page.firing.keys().filter_map(|key| {
            let (job, field) = key.name.split_once(':').filter(|_| key.kind.subject() == "job")?;
            let mut job = job.to_owned();
            renames.follow(&mut job).then(|| (key.clone(), format!("{job}:{field}")))
        }));
        let taken =
            renamed.into_iter().filter_map(|(key, to)| Some((page.firing.remove(&key)?, to)));
        for (mut stored, subject) in Vec::from_iter(taken) {
            Arc::make_mut(&mut stored).alert.get_or_insert_default().subject = subject;
            page.firing.extend(AlertKey::of(&stored).map(|key| (key, stored)));
        }
    }

    /// The changes that make an empty book into this one.
    pub fn stored(&self) -> impl Iterator<Item = AlertChange> {
        self.pages.iter().flat_map(|(namespace, page)| {
            let routes = page.routes.values().map(|it| Kind::RoutePut((**it).clone()));
            let firing = page.firing.values().map(|it| Kind::Put((**it).clone()));
            let notices = page.undelivered.values().flatten();
            let kinds = routes.chain(firing).chain(notices.map(|it| Kind::Queued((**it).clone())));
            kinds.map(|kind| AlertChange { namespace: namespace.clone(), kind: Some(kind) })
        })
    }

    /// Adds what a restore's target has, and the backup has not.
    pub(super) fn keep(&mut self, target: &AlertBook, stays: impl Fn(&str) -> bool) {
        for change in target.stored().filter(|change| stays(&change.namespace)) {
            let namespace = &change.namespace;
            let is_new = match &change.kind {
                Some(Kind::RoutePut(route)) => self.route(namespace, &route.name).is_none(),
                // Its jobs are gone, and the backup's have their ids now.
                Some(Kind::Put(it)) => {
                    it.job == 0
                        && AlertKey::of(it).is_some_and(|key| self.get(namespace, &key).is_none())
                }
                _ => true,
            };
            if is_new {
                self.apply(&change);
            }
        }
    }
}

impl AlertPage {
    fn apply(&mut self, change: &Kind) {
        match change {
            Kind::RoutePut(route) => {
                self.routes.insert(route.name.clone(), Arc::new(route.clone()));
            }
            Kind::RouteDeleted(name) => {
                self.routes.remove(name);
                self.undelivered.remove(name);
                for (key, mut stored) in self.firing.clone() {
                    let alert = Arc::make_mut(&mut stored).alert.get_or_insert_default();
                    alert.routes.retain(|route| route != name);
                    self.firing.insert(key, stored);
                }
            }
            Kind::Put(stored) => {
                self.firing.extend(AlertKey::of(stored).map(|key| (key, Arc::new(stored.clone()))));
            }
            Kind::Removed(stored) => drop(AlertKey::of(stored).map(|key| self.firing.remove(&key))),
            Kind::Queued(notice) => {
                let line = self.undelivered.entry(notice.route.clone()).or_default();
                line.push_back(Arc::new(notice.clone()));
            }
            Kind::Sent(sent) => {
                let Some(line) = self.undelivered.get_mut(&sent.route) else { return };
                if line.front().is_some_and(|first| first.id == sent.id) {
                    line.pop_front();
                }
                if line.is_empty() {
                    self.undelivered.remove(&sent.route);
                }
            }
        }
    }
}
