//! Where alerts are kept, and how the other subjects tell of what went wrong.

use duely_proto::formats;
use duely_proto::store::event::Kind;
use duely_proto::store::{AlertChange, alert_change};
use duely_proto::v1::{self, AlertKind};

use super::Context;
use super::changes::Change;
use super::trouble::{Trouble, meaning_of};
use crate::state::{AlertBook, AlertKey, JobId, TaskRef};
use crate::time::{Span, Time};
use crate::words::span;

/// A late start counts for this long, which is several looks.
const RECENT: Span = Span::secs(5);

impl Context {
    pub fn journals_alerts(&self) -> bool {
        self.state.format() >= formats::ALERTS
    }

    pub fn alerts(&self) -> &AlertBook {
        if self.journals_alerts() { &self.state.alerts } else { &self.noticed.unjournalled }
    }

    pub fn record_alert(&mut self, namespace: &str, kind: alert_change::Kind) {
        let change = AlertChange { namespace: namespace.into(), kind: Some(kind) };
        match self.journals_alerts() {
            true => self.record(Kind::Alert(Box::new(change))),
            false => self.noticed.unjournalled.apply(&change),
        }
    }

    /// Trades the alerts that are kept in memory alone for these.
    pub fn swap_unjournalled_alerts(&mut self, book: AlertBook) -> AlertBook {
        std::mem::replace(&mut self.noticed.unjournalled, book)
    }

    /// Puts them on record, in the batch that has raised the format.
    pub fn journal_alerts(&mut self) {
        if self.journals_alerts() {
            for change in self.swap_unjournalled_alerts(AlertBook::default()).stored() {
                self.record(Kind::Alert(Box::new(change)));
            }
        }
    }

    /// Whether the namespace's alerts have anywhere to go. Otherwise none fires.
    pub fn watches(&self, namespace: &str) -> bool {
        self.config.alerts.has_webhook || self.alerts().routes(namespace).next().is_some()
    }

    /// Announces what a run's end means for alerts. A success means nothing unless one is firing.
    pub fn note_outcome(&mut self, job: JobId, run: &v1::Run) {
        let (raised, cleared) = meaning_of(run.state());
        if self.alerts().pages.get(&run.namespace).is_some_and(|it| !it.firing.is_empty()) {
            for key in cleared.iter().map(|kind| AlertKey::new(*kind, job, &run.job)) {
                if self.alerts().get(&run.namespace, &key).is_some() {
                    self.announce(Change::WentWell(run.namespace.clone(), key));
                }
            }
        }
        if let Some(kind) = raised.filter(|_| self.watches(&run.namespace)) {
            self.announce(Change::WentWrong(Box::new(Trouble::of_run(kind, job, run))));
        }
    }

    /// Remembers a start that is late, since its attempt may be over before the next look.
    /// `unheld` is the time of the start, less that which the task spent at gates.
    pub fn note_start(&mut self, at: TaskRef, unheld: Time) {
        if !self.config.alerts.has_webhook && self.alerts().pages.is_empty() {
            return;
        }
        let Some((run, stage)) = self.state.stage_of(at) else { return };
        let waiting = stage.open.get(&at.task.index()).and_then(|task| task.waiting.as_ref());
        let late = unheld - waiting.map_or(stage.since, |waiting| Time(waiting.since_us));
        if late > Span(self.config.alerts.late) {
            let (namespace, job) = (&*run.definition.namespace, &run.definition.spec.name);
            let (queue, late) = (run.definition.plan(at.task.stage()).queue, span(late));
            let summary =
                format!("Run {} of job {job} started {late} late in queue {queue}", at.run);
            let trouble = Trouble::new(AlertKind::Late, namespace, queue, summary);
            let start = (self.now.mono, Trouble { run: at.run.to_string(), ..trouble });
            self.noticed.late_starts.insert((namespace.into(), queue.into()), start);
        }
    }

    pub fn recent_late_starts(&mut self) -> Vec<Trouble> {
        self.noticed.late_starts.retain(|_, (at, _)| self.now.mono - *at < RECENT);
        self.noticed.late_starts.values().map(|(_, trouble)| trouble.clone()).collect()
    }
}
