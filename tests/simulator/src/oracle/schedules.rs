//! Each due instant is accounted for once.

use std::collections::BTreeMap;
use std::rc::Rc;

use duely_proto::store::JobPut;
use duely_proto::time::Micros;
use duely_proto::v1::{Calendar, JobSpec, schedule};
use duely_spec::Timetable;

#[derive(Default)]
pub struct Job {
    pub versions: BTreeMap<u32, Rc<JobSpec>>,
    pub deleted: bool,
    pub paused: bool,
    /// What its last successful run left, if it is stateful.
    pub state: String,
    /// The epoch and time of the last start under its present rate.
    pub last_start: Option<(u64, i64)>,
    /// `None` unless it has instants that can be known beforehand.
    timetable: Option<Timetable>,
    anchor: i64,
    jitter: i64,
    /// Every instant up to this time has a run or a record.
    accounted: i64,
    /// How far the journal says that is so.
    cursor: i64,
}

impl Job {
    pub fn spec(&self) -> &Rc<JobSpec> {
        self.versions.values().next_back().expect("a job has a version")
    }

    fn next_instant(&self) -> Option<i64> {
        self.timetable.as_ref()?.next_after(self.accounted)
    }

    fn check_nothing_owed_until(&self, until: i64) {
        let (next, name) = (self.next_instant(), &self.spec().name);
        check!(
            next.is_none_or(|instant| instant > until),
            "instant-once",
            "{name} has nothing on record for {next:?}, though it is past {until}"
        );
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

    pub fn has_version(&self, spec: &JobSpec, version: u32) -> bool {
        self.0.values().filter_map(|job| job.versions.get(&version)).any(|kept| **kept == *spec)
    }

    pub fn put(&mut self, put: JobPut) {
        let Some(version) = put.version else { return };
        let (time, spec) = (version.time.micros(), Rc::new(version.spec.unwrap_or_default()));
        let job = self.0.entry(put.id).or_default();
        let old = job.versions.values().next_back().cloned();
        let is_next = version.version as usize == job.versions.len() + 1 && !job.deleted;
        check!(
            is_next,
            "one-history",
            "{} gets version {} out of turn",
            spec.name,
            version.version
        );
        if old.as_ref().is_none_or(|old| old.rate != spec.rate) {
            job.last_start = None;
        }
        if old.as_ref().is_none_or(|old| old.schedule != spec.schedule) {
            if old.is_some() {
                job.check_nothing_owed_until(job.cursor.max(time - job.jitter));
            }
            let kind = |spec: &JobSpec| spec.schedule.clone().and_then(|schedule| schedule.kind);
            if old.is_none_or(|old| kind(&old) != kind(&spec)) {
                (job.anchor, job.cursor) = (time, job.cursor.max(time));
            }
            job.accounted = job.cursor;
            let schedule = spec.schedule.as_ref();
            job.jitter = duely_spec::jitter(
                &put.namespace,
                &spec.name,
                schedule.map_or(0, |s| s.jitter.micros()),
            );
            let has_instants = !matches!(kind(&spec), Some(schedule::Kind::AfterLast(_)));
            job.timetable = schedule.filter(|_| has_instants).map(|schedule| {
                let days = Calendar { name: "days".into(), ..Calendar::default() };
                Timetable::new(schedule, job.anchor, Some(&days)).expect("the job was valid")
            });
        }
        job.versions.insert(version.version, spec);
    }

    pub fn advance(&mut self, id: u32, cursor: i64) {
        let job = self.get_mut(id);
        if cursor < job.cursor {
            // A new job whose one instant has just passed still gets it.
            let kind = job.spec().schedule.as_ref().and_then(|schedule| schedule.kind.as_ref());
            let is_new = job.versions.len() == 1 && job.cursor == job.anchor;
            let is_just_past =
                matches!(kind, Some(schedule::Kind::At(at)) if at.micros() == cursor + 1);
            check!(is_new && is_just_past, "instant-once", "the cursor of job {id} goes back");
            job.accounted = cursor;
        }
        job.cursor = cursor;
    }

    /// At the end of a batch, no cursor has passed an instant that has nothing to show for it.
    pub fn check_cursors(&self) {
        let moved = self.0.values().filter(|job| job.cursor > job.accounted);
        moved.for_each(|job| job.check_nothing_owed_until(job.cursor));
    }

    pub fn check_they_keep_up(&self, until: i64) {
        let firing = self.0.values().filter(|job| !job.deleted && !job.paused);
        firing.for_each(|job| job.check_nothing_owed_until(until - job.jitter));
    }

    /// `count` instants, the last of them due at `last`, have become a run or a record.
    pub fn account(&mut self, id: u32, count: u64, last: i64) {
        let job = self.get_mut(id);
        let (after, last, name) = (job.accounted, last - job.jitter, &job.spec().name);
        let expected = job.timetable.as_ref().map(|times| times.count_between(after, last));
        check!(
            last > after && expected.is_none_or(|expected| expected == (count, Some(last))),
            "instant-once",
            "{name} accounts for {count} up to {last}; after {after} come {expected:?}"
        );
        job.accounted = last;
    }
}
