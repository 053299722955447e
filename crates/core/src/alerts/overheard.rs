//! What a master that does not lead knows of alerts, while the journal's format has none.

use duely_proto::alerts::FLAG_ROUTE;
use duely_proto::formats;
use duely_proto::store::{AlertChange, Batch, alert_change, event};
use duely_proto::v1::Run;

use super::firing::{ROOM, cleared, count, new_alert, over};
use crate::context::{Trouble, meaning_of};
use crate::io::AlertConfig;
use crate::state::{AlertBook, AlertKey, JobId, State};
use crate::time::{Span, Time};

/// It takes for granted that the leader has told of each run that fails or is missed. So after a
/// failover a job that is still failing is no news, and its recovery is.
#[derive(Default)]
pub(crate) struct Overheard {
    pub book: AlertBook,
    /// When it first read the journal. Earlier leaders may have had no webhook.
    began: Option<Time>,
    swept: Time,
}

impl Overheard {
    /// What only a leader can see the end of, or deliver, is the new leader's business.
    pub fn another_leads(&mut self) {
        let old = std::mem::take(&mut self.book);
        let is_of_a_run = |change: &AlertChange| match &change.kind {
            Some(alert_change::Kind::Put(it)) => it.alert.iter().all(|it| it.kind().is_of_a_run()),
            _ => false,
        };
        old.stored().filter(is_of_a_run).for_each(|change| self.book.apply(&change));
    }

    /// `state` has had the batch applied.
    pub fn hear(&mut self, config: &AlertConfig, state: &State, batch: &Batch, now: Time) {
        if !config.has_webhook || state.format() >= formats::ALERTS {
            return self.book.pages.clear();
        }
        let time = Time(batch.time_us);
        if time < *self.began.get_or_insert(now) {
            return;
        }
        for kind in batch.events.iter().filter_map(|event| event.kind.as_ref()) {
            if let event::Kind::RunEnded(ended) = kind {
                ended.run.iter().for_each(|run| self.run_ended(config, state, run, time));
            }
        }
        if time - self.swept >= Span::secs(1) {
            self.swept = time;
            for stored in over(&self.book, time, Span(config.resolve_after)) {
                let namespace = stored.alert.as_ref().map(|it| it.namespace.clone());
                self.apply(&namespace.unwrap_or_default(), alert_change::Kind::Removed(stored));
            }
        }
    }

    fn run_ended(&mut self, config: &AlertConfig, state: &State, run: &Run, time: Time) {
        let ((raised, clears), namespace) = (meaning_of(run.state()), &run.namespace);
        if raised.is_none() && self.book.pages.is_empty() {
            return;
        }
        let job = state.job_named(namespace, &run.job).map_or(JobId(0), |(id, _)| id);
        for key in clears.iter().map(|kind| AlertKey::new(*kind, job, &run.job)) {
            if let Some(stored) = cleared(&self.book, namespace, &key, time) {
                self.apply(namespace, alert_change::Kind::Put(stored));
            }
        }
        let Some(kind) = raised.filter(|kind| !config.muted.contains(kind)) else { return };
        let trouble = Trouble::of_run(kind, job, run);
        let mut stored = match self.book.get(namespace, &trouble.key()) {
            Some(known) => known.clone(),
            None if count(&self.book, namespace) < ROOM => new_alert(&self.book, trouble, time),
            None => return,
        };
        let alert = stored.alert.get_or_insert_default();
        (alert.routes, alert.clear_since) = (vec![FLAG_ROUTE.into()], None);
        self.apply(namespace, alert_change::Kind::Put(stored));
    }

    fn apply(&mut self, namespace: &str, kind: alert_change::Kind) {
        self.book.apply(&AlertChange { namespace: namespace.into(), kind: Some(kind) });
    }
}
