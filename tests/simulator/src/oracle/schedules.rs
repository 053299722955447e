//! Each due instant is accounted for once.

use std::collections::BTreeMap;
use std::rc::Rc;

use duely_proto::store::{JobAdvanced, JobPut};
use duely_proto::time::Micros;
use duely_proto::v1::{Calendar, JobSpec, KeyLimit, Schedule, schedule};
use duely_spec::Timetable;

#[derive(Default)]
pub struct Job {
    pub versions: BTreeMap<u32, Rc<JobSpec>>,
    pub deleted: bool,
    pub paused: bool,
    /// In a row, while it has `pause_after_failures`.
    pub failures: u32,
    pub owes_pause: bool,
    /// What its last successful run left, if it is stateful.
    pub state: String,
    /// By key: the epoch and time of the last start under its present rate.
    pub last_starts: BTreeMap<String, (u64, i64)>,
    pub key_limits: BTreeMap<String, KeyLimit>,
    anchor: i64,
    /// One for each schedule, and one for a job that has none.
    schedules: Vec<Instants>,
}

/// How far one schedule has come.
#[derive(Default)]
struct Instants {
    /// `None` unless it has instants that can be known beforehand.
    timetable: Option<Timetable>,
    jitter: i64,
    /// Every instant up to this time has a run or a record.
    accounted: i64,
    /// How far the journal says that is so.
    cursor: i64,
}

/// How long after each instant of this schedule its run is due.
pub fn jitter_of(namespace: &str, spec: &JobSpec, schedule: usize) -> i64 {
    let most = spec.all_schedules().get(schedule).map_or(0, |it| it.jitter.micros());
    duely_spec::jitter(namespace, &spec.name, most)
}

impl Job {
    pub fn spec(&self) -> &Rc<JobSpec> {
        self.versions.values().next_back().expect("a job has a version")
    }

    fn check_nothing_owed(&self, until: impl Fn(&Instants) -> i64) {
        for (index, it) in self.schedules.iter().enumerate() {
            let next = it.timetable.as_ref().and_then(|times| times.next_after(it.accounted));
            check!(
                next.is_none_or(|instant| instant > until(it)),
                "instant-once",
                "schedule {index} of {} has nothing on record for {next:?}, though it is past {}",
                self.spec().name,
                until(it)
            );
        }
    }

    /// The job's schedules differ from those of its last version, if it had one.
    fn reschedule(&mut self, namespace: &str, spec: &JobSpec, time: i64) {
        self.check_nothing_owed(|it| it.cursor.max(time - it.jitter));
        let kinds =
            |spec: &JobSpec| Vec::from_iter(spec.all_schedules().iter().map(|it| it.kind.clone()));
        if self.versions.is_empty() || kinds(self.spec()) != kinds(spec) {
            let cursor = self.schedules.iter().map(|it| it.cursor).fold(time, i64::max);
            let new = |_| Instants { cursor, ..Instants::default() };
            self.schedules = (0..kinds(spec).len().max(1)).map(new).collect();
            self.anchor = time;
        }
        for (index, instants) in self.schedules.iter_mut().enumerate() {
            let has_instants =
                |it: &&Schedule| !matches!(it.kind, Some(schedule::Kind::AfterLast(_)));
            instants.timetable = spec.all_schedules().get(index).filter(has_instants).map(|it| {
                let days = Calendar { name: "days".into(), ..Calendar::default() };
                Timetable::new(it, self.anchor, Some(&days)).expect("the job was valid")
            });
            (instants.accounted, instants.jitter) =
                (instants.cursor, jitter_of(namespace, spec, index));
        }
    }
}

/// Every job that the journal has had, by id.
#[derive(Default)]
pub struct Jobs(BTreeMap<u32, Job>);

impl Jobs {
    pub fn get(&self, id: u32) -> Option<&Job> {
        self.0.get(&id)
    }

    pub fn get_mut(&mut self, id: u32) -> &mut Job {
        self.0.get_mut(&id).unwrap_or_else(|| panic!("[one-history] there is no job {id}"))
    }

    /// The job, unless it has been deleted.
    pub fn live(&self, id: u32) -> Option<&Job> {
        self.get(id).filter(|job| !job.deleted)
    }

    pub fn live_mut(&mut self, id: u32) -> Option<&mut Job> {
        self.0.get_mut(&id).filter(|job| !job.deleted)
    }

    pub fn all_live(&self) -> impl Iterator<Item = (u32, &Job)> {
        self.0.iter().filter(|(_, job)| !job.deleted).map(|(id, job)| (*id, job))
    }

    pub fn named(&self, name: &str) -> Option<(u32, &Job)> {
        self.all_live().find(|(_, job)| job.spec().name == name)
    }

    pub fn spec_of(&self, name: &str) -> Option<&JobSpec> {
        self.named(name).map(|(_, job)| Rc::as_ref(job.spec()))
    }

    /// Of every job that has had this name.
    pub fn versions_named(&self, name: &str) -> impl Iterator<Item = &JobSpec> {
        let named = self.0.values().filter(move |job| job.spec().name == name);
        named.flat_map(|job| job.versions.values()).map(Rc::as_ref)
    }

    pub fn has_version(&self, spec: &JobSpec, version: u32) -> bool {
        self.0.values().filter_map(|job| job.versions.get(&version)).any(|kept| **kept == *spec)
    }

    pub fn put(&mut self, put: JobPut) {
        let Some(version) = put.version else { return };
        let (time, spec) = (version.time.micros(), Rc::new(version.spec.unwrap_or_default()));
        let job = self.0.entry(put.id).or_default();
        if spec.pause_after_failures == 0 {
            job.failures = 0;
        }
        let old = job.versions.values().next_back().cloned();
        let is_next = version.version as usize == job.versions.len() + 1 && !job.deleted;
        check!(
            is_next,
            "one-history",
            "{} gets version {} out of turn",
            spec.name,
            version.version
        );
        if old.as_ref().is_none_or(|old| (old.rate, &old.rate_key) != (spec.rate, &spec.rate_key)) {
            job.last_starts.clear();
        }
        if old.is_none_or(|old| old.all_schedules() != spec.all_schedules()) {
            job.reschedule(&put.namespace, &spec, time);
        }
        job.versions.insert(version.version, spec);
    }

    pub fn advance(&mut self, &JobAdvanced { id, schedule, cursor_us: cursor, .. }: &JobAdvanced) {
        let job = self.get_mut(id);
        let kind = job.spec().all_schedules().get(schedule as usize).and_then(|it| it.kind.clone());
        let instants = &mut job.schedules[schedule as usize];
        if cursor < instants.cursor {
            // A new job whose one instant has just passed still gets it.
            let is_new = job.versions.len() == 1 && instants.cursor == job.anchor;
            let is_just_past =
                matches!(kind, Some(schedule::Kind::At(at)) if at.micros() == cursor + 1);
            check!(is_new && is_just_past, "instant-once", "the cursor of job {id} goes back");
            instants.accounted = cursor;
        }
        instants.cursor = cursor;
    }

    /// At the end of a batch, no cursor has passed an instant that has nothing to show for it.
    pub fn check_cursors(&self) {
        let has_moved = |job: &&Job| job.schedules.iter().any(|it| it.cursor > it.accounted);
        self.0.values().filter(has_moved).for_each(|job| job.check_nothing_owed(|it| it.cursor));
    }

    pub fn check_they_keep_up(&self, until: i64) {
        let firing = self.0.values().filter(|job| !job.deleted && !job.paused);
        firing.for_each(|job| job.check_nothing_owed(|it| until - it.jitter));
    }

    /// `count` instants, the last of them due at `last`, have become a run or a record.
    pub fn account(&mut self, id: u32, schedule: usize, count: u64, last: i64) {
        let instants = &mut self.get_mut(id).schedules[schedule];
        let (after, last) = (instants.accounted, last - instants.jitter);
        let expected = instants.timetable.as_ref().map(|times| times.count_between(after, last));
        check!(
            last > after && expected.is_none_or(|expected| expected == (count, Some(last))),
            "instant-once",
            "job {id} accounts for {count} up to {last}; after {after} come {expected:?}"
        );
        instants.accounted = last;
    }
}
