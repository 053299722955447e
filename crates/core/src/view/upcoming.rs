//! What will fire: the instants of schedules, and the runs that are due later.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::v1::{
    ListUpcomingRequest, ListUpcomingResponse, RunState, Trigger, Upcoming, UpcomingJob,
};
use duely_proto::{RunId, or_default};

use crate::checks::{find_job, find_namespace};
use crate::records::page_size;
use crate::refusal::Refusal;
use crate::schedules::Instants;
use crate::state::labels::Labelled;
use crate::state::{Definition, JobId, Run, State};
use crate::time::{Span, Time};

const DEFAULT_WITHIN: Span = Span::secs(3_600);
const DAY: i64 = Span::secs(86_400).0;
const LONGEST_DAYS: i64 = 366;
const MOST_BUCKETS: u32 = 240;
/// How many jobs a timeline has.
const LANES: usize = 50;

/// A row's place in the list: its due time, its job, its run or 0, and which schedule it is of.
type Place = (Time, u32, u64, usize);

/// The time that is looked at, and whose firings in it are wanted.
struct Window<'a> {
    state: &'a State,
    namespace: &'a str,
    from: Time,
    until: Time,
    job: Option<JobId>,
    labelled: Labelled,
}

/// Its work grows with the jobs and runs that are stored, and not with how often they fire.
pub fn list_upcoming(
    state: &State,
    request: &ListUpcomingRequest,
    now: i64,
) -> Result<ListUpcomingResponse, Refusal> {
    let (namespace, from) = (or_default(&request.namespace), Time(now));
    find_namespace(state, namespace)?;
    let within = request.within.map_or(DEFAULT_WITHIN, Span::of);
    if within <= Span::ZERO || within.0 > LONGEST_DAYS * DAY {
        let message = format!("within: it must be more than 0, and at most {LONGEST_DAYS} days");
        return Err(Refusal::invalid(message));
    } else if request.buckets > MOST_BUCKETS {
        return Err(Refusal::invalid(format!("buckets: give at most {MOST_BUCKETS}")));
    }
    let (until, first) = match request.page.as_str() {
        "" => (from + within, (from, 0, 0, 0)),
        page => parse_page(page, from).ok_or_else(|| {
            Refusal::invalid("page: use the `next_page` of the last answer, or leave it empty")
        })?,
    };
    let job = (!request.job.is_empty()).then(|| find_job(state, namespace, &request.job));
    let labelled = Labelled::of(state, namespace, &request.labels);
    let window = Window { state, namespace, from, until, job: job.transpose()?, labelled };

    let (scheduled, limit) = (window.scheduled_jobs(), page_size(request.limit));
    let places = window.first_places(&scheduled, first, limit + 1);
    let next_page = places
        .iter()
        .nth(limit)
        .map(|(due, job, run, schedule)| format!("{}_{}_{job}_{run}_{schedule}", until.0, due.0));
    let (timeline, jobs) = match request.buckets {
        buckets @ 1.. if from < until => window.timeline(&scheduled, buckets.into()),
        _ => (Vec::new(), 0),
    };
    Ok(ListUpcomingResponse {
        upcoming: places.into_iter().take(limit).map(|place| window.row(place)).collect(),
        next_page: next_page.unwrap_or_default(),
        from: Some(from.timestamp()),
        until: Some(until.timestamp()),
        timeline,
        jobs,
        maintenance: state.maintenance(namespace).cloned(),
    })
}

/// The end of the first page's window, and the place of this page's first row.
fn parse_page(page: &str, now: Time) -> Option<(Time, Place)> {
    let [until, due, job, run, schedule] = Vec::from_iter(page.split('_'))[..] else { return None };
    let (until, due) = (Time(until.parse().ok()?), Time(due.parse().ok()?));
    let place = (due, job.parse().ok()?, run.parse().ok()?, schedule.parse().ok()?);
    // The next leader's clock may be a little behind.
    let is_sound = Time(0) < due && due <= until && until <= now + Span((LONGEST_DAYS + 1) * DAY);
    is_sound.then_some((until, place))
}

impl Window<'_> {
    fn wants(&self, id: JobId) -> bool {
        self.job.is_none_or(|job| job == id)
            && self.labelled.has(id)
            && self.state.jobs.get(&id).is_some_and(|job| job.pause_note.is_none())
    }

    /// The jobs whose schedules may fire, by the due times that the leader expects. None is decoded.
    fn scheduled_jobs(&self) -> Vec<(Time, JobId)> {
        let next = (self.state.jobs_of(self.namespace))
            .filter_map(|(id, job)| Some((job.next_due.if_set()?, id)))
            .filter(|(due, id)| *due <= self.until && self.wants(*id));
        let mut jobs = Vec::from_iter(next);
        jobs.sort_unstable();
        jobs
    }

    /// One-offs, and the runs of instants that were decided ahead.
    fn runs(&self) -> impl Iterator<Item = (RunId, &Run)> {
        self.state.runs.iter().filter(|(_, run)| {
            self.from < run.due
                && run.due <= self.until
                && &*run.definition.namespace == self.namespace
                && self.wants(run.definition.job)
                && run.state(self.from) == RunState::Scheduled
        })
    }

    /// Empty for a job that is broken.
    fn schedules(&self, id: JobId) -> Vec<Instants> {
        Instants::of(self.state, &self.state.jobs[&id]).unwrap_or_default()
    }

    /// A schedule's due times in the window that are later than `after`.
    fn due_times(&self, instants: &Instants, after: Time) -> impl Iterator<Item = Time> {
        let job = &self.state.jobs[&instants.definition.job];
        let cursor = match instants.definition.after_last() {
            Some(_) => instants.cursor(job),
            None => instants.cursor(job).max(after - instants.jitter),
        };
        let first = instants.next_firing(job, cursor);
        let firings = std::iter::successors(first, move |it| instants.next_firing(job, it.instant));
        let times = firings.map(|firing| firing.due).take_while(|due| *due <= self.until);
        times.filter(move |due| *due > after)
    }

    fn first_places(&self, jobs: &[(Time, JobId)], first: Place, count: usize) -> BTreeSet<Place> {
        let mut best = BTreeSet::new();
        // False once a place is too late to be among them.
        let mut offer = |place: Place, is_bound: bool| {
            let is_late = best.len() >= count && best.last().is_some_and(|last| place > *last);
            if !is_late && !is_bound && place >= first && best.insert(place) && best.len() > count {
                best.pop_last();
            }
            !is_late
        };
        for (id, run) in self.runs() {
            let place = match run.trigger {
                // It keeps the place of its instant, or the next page could give it again.
                Trigger::Schedule => (run.due, run.definition.job.0, 0, run.extras().schedule as _),
                _ => (run.due, run.definition.job.0, id.0, 0),
            };
            offer(place, false);
        }
        let after = self.from.max(first.0 - Span::MICRO);
        for &(soonest, id) in jobs {
            if !offer((soonest, id.0, 0, 0), true) {
                break;
            }
            for instants in self.schedules(id) {
                let mut times = self.due_times(&instants, after);
                times.all(|due| offer((due, id.0, 0, instants.index), false));
            }
        }
        best
    }

    fn row(&self, (due, job, run, schedule): Place) -> Upcoming {
        let base = |definition: &Definition| {
            let queue = definition.plan(0).queue;
            Upcoming {
                job: self.state.jobs[&JobId(job)].spec().name.clone(),
                due: Some(due.timestamp()),
                queue: queue.into(),
                queue_paused: self.state.queue_pause(self.namespace, queue).is_some(),
                ..Upcoming::default()
            }
        };
        if let Some(known) = self.state.runs.get(&RunId(run)) {
            let (run, trigger) = (RunId(run).to_string(), known.trigger.into());
            return Upcoming { run, trigger, ..base(&known.definition) };
        }
        let definition = self.state.jobs[&JobId(job)].current();
        let words = definition.spec.all_schedules().get(schedule).map(duely_spec::describe);
        let (schedule, trigger) = (words.unwrap_or_default(), Trigger::Schedule.into());
        Upcoming { schedule, trigger, ..base(&definition) }
    }

    /// The first jobs to fire with their counts, and how many jobs fire in all.
    fn timeline(&self, scheduled: &[(Time, JobId)], buckets: i64) -> (Vec<UpcomingJob>, u64) {
        let mut firsts = BTreeMap::from_iter(scheduled.iter().map(|(due, id)| (*id, *due)));
        for (_, run) in self.runs() {
            let first = firsts.entry(run.definition.job).or_insert(run.due);
            *first = run.due.min(*first);
        }
        let mut order = Vec::from_iter(firsts.iter().map(|(id, due)| (*due, *id)));
        order.sort_unstable();
        order.truncate(LANES);
        // A bucket is the time after one edge, and up to the next.
        let length = (self.until - self.from).0;
        let edges = Vec::from_iter((0..=buckets).map(|at| self.from + Span(length * at / buckets)));
        let mut lanes =
            BTreeMap::from_iter(order.iter().map(|(_, id)| (*id, self.counts(*id, &edges))));
        for (_, run) in self.runs() {
            if let Some(counts) = lanes.get_mut(&run.definition.job) {
                counts[edges.partition_point(|edge| *edge < run.due) - 1] += 1;
            }
        }
        let lane = |(_, id): &(Time, JobId)| {
            let job = self.state.jobs[id].spec().name.clone();
            UpcomingJob { job, counts: lanes.remove(id).unwrap_or_default() }
        };
        (order.iter().map(lane).collect(), firsts.len() as u64)
    }

    /// How many of a job's instants are due in each bucket.
    fn counts(&self, id: JobId, edges: &[Time]) -> Vec<u64> {
        let (job, schedules) = (&self.state.jobs[&id], self.schedules(id));
        let count = |instants: &Instants, after: Time, until: Time| {
            if instants.definition.after_last().is_some() {
                return self.due_times(instants, after).filter(|due| *due <= until).count() as u64;
            }
            let from = instants.cursor(job).max(after - instants.jitter);
            instants.count_between(from, from.max(until - instants.jitter)).0
        };
        let bucket = |edge: &[Time]| schedules.iter().map(|it| count(it, edge[0], edge[1])).sum();
        edges.windows(2).map(bucket).collect()
    }
}
