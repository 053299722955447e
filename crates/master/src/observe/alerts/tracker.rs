//! Which alerts are firing. It is told what is wrong and what is well, and says what is news.

use std::collections::BTreeMap;

use duely_proto::time::SECOND;

/// How many alerts are told apart. Past that, those of one kind and namespace become one.
const ROOM: usize = 1_000;
/// The subject of such an alert. No real name has brackets.
const OTHER: &str = "(other)";
/// A job that is still failing after this long is news again.
const REMIND_AFTER: i64 = 12 * 3600 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Kind {
    RunFailed,
    RunMissed,
    Late,
    LongRunning,
    NoWorker,
}

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Kind::RunFailed => "run_failed",
            Kind::RunMissed => "run_missed",
            Kind::Late => "late",
            Kind::LongRunning => "long_running",
            Kind::NoWorker => "no_worker",
        }
    }

    /// Whether a run's end raises it, rather than a look at the present.
    pub fn is_event(self) -> bool {
        matches!(self, Kind::RunFailed | Kind::RunMissed)
    }

    /// Whether its subject is a queue, rather than a job.
    pub fn is_about_a_queue(self) -> bool {
        matches!(self, Kind::Late | Kind::NoWorker)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub subject: String,
}

/// What is wrong, in a sentence, and the run that shows it, if one does.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Detail {
    pub text: String,
    pub run: String,
}

#[derive(Debug, PartialEq)]
pub(super) struct Notice {
    pub key: Key,
    pub firing: bool,
    pub detail: Detail,
    pub since: i64,
}

struct Entry {
    detail: Detail,
    since: i64,
    /// When it was last raised.
    seen: i64,
    /// When it was last sent as firing.
    sent: Option<i64>,
    clear_since: Option<i64>,
}

/// Times and spans are in microseconds.
pub(super) struct Tracker {
    entries: BTreeMap<Key, Entry>,
    no_worker_after: i64,
    resolve_after: i64,
}

impl Tracker {
    pub fn new(no_worker_after: i64, resolve_after: i64) -> Tracker {
        Tracker { entries: BTreeMap::new(), no_worker_after, resolve_after }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn raise(&mut self, mut key: Key, now: i64, detail: impl FnOnce() -> Detail) {
        if self.entries.len() >= ROOM && !self.entries.contains_key(&key) {
            key.subject = OTHER.into();
        }
        match self.entries.get_mut(&key) {
            Some(entry) => {
                if entry.sent.is_some_and(|sent| key.kind.is_event() && now - sent >= REMIND_AFTER)
                {
                    (entry.sent, entry.detail) = (None, detail());
                } else if !key.kind.is_event() {
                    entry.detail = detail();
                }
                (entry.seen, entry.clear_since) = (now, None);
            }
            None => {
                let entry = Entry {
                    detail: detail(),
                    since: now,
                    seen: now,
                    sent: None,
                    clear_since: None,
                };
                self.entries.insert(key, entry);
            }
        }
    }

    pub fn clear(&mut self, key: &Key, now: i64) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.clear_since.get_or_insert(now);
        }
    }

    /// Takes all that is wrong at present. Whatever else such a look had raised is clear.
    pub fn survey(&mut self, wrong: Vec<(Key, Detail)>, now: i64) {
        wrong.into_iter().for_each(|(key, detail)| self.raise(key, now, || detail));
        self.entries.retain(|key, entry| {
            if key.kind.is_event() || entry.seen == now {
                return true;
            }
            entry.clear_since.get_or_insert(now);
            entry.sent.is_some()
        });
    }

    /// Forgets what only a leader can see the end of.
    pub fn stand_by(&mut self) {
        self.entries.retain(|key, _| key.kind.is_event());
    }

    /// What has to be sent by now.
    pub fn news(&mut self, now: i64) -> Vec<Notice> {
        let (mut news, full) = (Vec::new(), self.entries.len() >= ROOM);
        self.entries.retain(|key, entry| {
            let mut tell = |firing| {
                let (detail, since) = (entry.detail.clone(), entry.since);
                news.push(Notice { key: key.clone(), firing, detail, since });
            };
            let patience = if key.kind == Kind::NoWorker { self.no_worker_after } else { 0 };
            if entry.sent.is_none() && now - entry.since >= patience {
                tell(true);
                entry.sent = Some(now);
            }
            // No run's end can clear the shared alert: it is over when nothing adds to it.
            let clear_since =
                if key.subject == OTHER { Some(entry.seen + SECOND) } else { entry.clear_since };
            let over = clear_since.is_some_and(|since| now - since >= self.resolve_after);
            if over && entry.sent.is_some() {
                tell(false);
            }
            // A job that failed and never ran again, perhaps deleted, gives up its room.
            let stale = full && now - entry.seen >= REMIND_AFTER;
            !(over || stale)
        });
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(kind: Kind, subject: &str) -> Key {
        Key { kind, namespace: "default".into(), subject: subject.into() }
    }

    fn news(tracker: &mut Tracker, now: i64) -> String {
        let word = |notice: Notice| {
            format!("{}{}", if notice.firing { '+' } else { '-' }, notice.key.subject)
        };
        tracker.news(now).into_iter().map(word).collect()
    }

    #[test]
    fn a_job_that_flaps_alerts_once_and_recovers_once() {
        let (mut tracker, job) = (Tracker::new(0, 10), key(Kind::RunFailed, "a"));
        let mut told = String::new();
        for now in 0..30 {
            match now {
                0 | 4 | 8 => tracker.raise(job.clone(), now, Detail::default),
                _ => tracker.clear(&job, now),
            }
            told += &news(&mut tracker, now);
            assert_eq!(told, if now < 19 { "+a" } else { "+a-a" }, "at {now}");
        }
    }

    #[test]
    fn a_job_that_keeps_failing_is_brought_up_again() {
        let mut tracker = Tracker::new(0, 10);
        for (now, expected) in [(0, "+a"), (REMIND_AFTER - 1, ""), (REMIND_AFTER, "+a")] {
            tracker.raise(key(Kind::RunFailed, "a"), now, Detail::default);
            assert_eq!(news(&mut tracker, now), expected);
        }
    }

    #[test]
    fn a_short_absence_of_workers_is_no_news() {
        let mut tracker = Tracker::new(5, 2);
        let steps =
            [(0, true), (4, false), (6, true), (10, true), (11, true), (12, false), (14, false)];
        let told = steps.map(|(now, wrong)| {
            let finding = wrong.then(|| (key(Kind::NoWorker, "q"), Detail::default()));
            tracker.survey(finding.into_iter().collect(), now);
            news(&mut tracker, now)
        });
        assert_eq!(told, ["", "", "", "", "+q", "", "-q"]);
    }

    #[test]
    fn a_flood_of_jobs_shares_one_alert() {
        let mut tracker = Tracker::new(0, 10);
        for job in 0..5 * ROOM {
            tracker.raise(key(Kind::RunFailed, &job.to_string()), 0, Detail::default);
        }
        assert_eq!(tracker.news(0).len(), ROOM + 1);
        assert_eq!(news(&mut tracker, 2 * SECOND), "-(other)");
    }
}
