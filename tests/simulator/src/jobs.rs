//! Random jobs, which mix every mode, schedule, policy, lock and limit.

use duely_proto::time::{Duration, MILLI, SECOND, duration, timestamp};
use duely_proto::v1::{
    Action, Calendar, Fanout, FollowUp, Http, JobSpec, Lane, Misfire, Mode, Overlap, Placement,
    Pod, Rate, Retry, Schedule, Step, action, follow_up, schedule,
};

use crate::events;
use crate::random::Random;
use crate::workflows::{self, SIGNALS, plan};

pub const QUEUES: [&str; 2] = ["default", "side"];
pub const LIMITS: [&str; 4] = ["db", "db-a", "db-b", "db-k0"];
pub const LOCKS: [&str; 4] = ["one", "acct-a", "acct-b", "acct-k1"];
const CALENDAR: &str = "days";

/// How much of the newer features jobs use. All are as in the scenario.
#[derive(Clone, Copy)]
pub struct Features {
    pub workflows: u32,
    pub events: u32,
    pub pods: u32,
}

pub fn job_name(number: usize) -> String {
    format!("j{number}")
}

/// It excludes no day that a simulation reaches, so changing it must not change what fires.
pub fn calendar(rng: &mut Random) -> Calendar {
    let exclude_dates = vec![format!("2031-01-0{}", rng.between(1, 9))];
    Calendar { name: CALENDAR.into(), exclude_dates, ..Calendar::default() }
}

pub fn span(rng: &mut Random, chance: u32, least: i64, most: i64) -> Option<Duration> {
    rng.percent(chance).then(|| duration(rng.millis(least, most) / MILLI * MILLI))
}

/// A valid job. It follows up only with jobs of a lower number, so that every chain ends.
pub fn job(rng: &mut Random, number: usize, now: i64, features: Features) -> JobSpec {
    let Features { workflows, events, pods } = features;
    loop {
        let mut job = any_job(rng, number, now, if workflows + events > 0 { 25 } else { 15 });
        add_workflows(rng, &mut job, workflows);
        add_pods(rng, &mut job, pods);
        events::jobs::add_features(rng, &mut job, number, now, events);
        if events > 0 && rng.percent(15) {
            job.pause_after_failures = rng.between(1, 3);
        }
        // It is a field of format 2, as those of workflows are.
        let is_sharded = job.fanout.is_some_and(|fanout| fanout.mode() == Mode::Sharded);
        if workflows > 0 && is_sharded && rng.percent(30) {
            let (hash, spread) = ("{account}".into(), true);
            job.placement = Some(Box::new(Placement { hash, spread, ..Placement::default() }));
        }
        if rng.percent(12) {
            job = gated(rng, number, now);
        }
        if duely_spec::validate(&job).is_ok() {
            return job;
        }
    }
}

/// Makes the first two jobs follow each other up twice, so that each run makes two more.
pub fn make_cycle(jobs: &mut [JobSpec]) {
    let [first, second, ..] = jobs else { return };
    for (job, other) in [(first, 1), (second, 0)] {
        let kind = Some(follow_up::Kind::Job(job_name(other)));
        let follow_up = Some(Box::new(FollowUp { kind, ..FollowUp::default() }));
        (job.on_success, job.on_failure) = (follow_up.clone(), follow_up.clone());
        job.on_finish = follow_up;
    }
}

/// Whether the job is the one that closes such a cycle.
pub fn closes_a_cycle(job: &JobSpec) -> bool {
    let follow_up = job.on_finish.as_ref().and_then(|follow_up| follow_up.kind.as_ref());
    matches!(follow_up, Some(follow_up::Kind::Job(other)) if *other > job.name)
}

/// The job with one part changed, or all of them.
pub fn edit(
    rng: &mut Random,
    number: usize,
    now: i64,
    features: Features,
    old: &JobSpec,
) -> JobSpec {
    let (other, mut new) = (job(rng, number, now, features), old.clone());
    match rng.below(if features.events > 0 { 11 } else { 7 }) {
        0 => (new.schedule, new.schedules) = (other.schedule.clone(), other.schedules.clone()),
        1 => (new.concurrency, new.per_worker) = (rng.between(0, 2), rng.between(0, 1)),
        2 => new.rate = other.rate,
        3 => (new.overlap, new.misfire) = (other.overlap, other.misfire),
        4 => {
            for schedule in new.schedule.iter_mut().chain(&mut new.schedules) {
                schedule.jitter = span(rng, 70, 1, 900);
            }
        }
        5 => {}
        6 => return other,
        _ => events::jobs::edit(rng, &mut new, number, &other),
    }
    if duely_spec::validate(&new).is_ok() { new } else { other }
}

/// `pipelines` is the chance of one, in percent.
fn any_job(rng: &mut Random, number: usize, now: i64, pipelines: u32) -> JobSpec {
    let mut job = JobSpec {
        name: job_name(number),
        schedule: rng.percent(45).then(|| any_schedule(rng, now)),
        params: [("account".into(), "a".into())].into(),
        secrets: rng.percent(8).then(|| "TOKEN".into()).into_iter().collect(),
        queue: rng.of(&["", "", "", QUEUES[1]]).into(),
        lane: rng.of(&[Lane::Unspecified, Lane::Batch, Lane::Batch, Lane::Fast]).into(),
        placement: rng.percent(20).then(|| Box::new(any_placement(rng))),
        timeout: span(rng, 20, 300, 2_000),
        stall_timeout: span(rng, 10, 1_000, 2_000),
        expires: span(rng, 15, 200, 3_000),
        retry: any_retry(rng),
        overlap: rng.of(&[Overlap::Skip, Overlap::Queue, Overlap::Allow, Overlap::Replace]).into(),
        misfire: rng.of(&[Misfire::Once, Misfire::Skip, Misfire::All]).into(),
        misfire_after: span(rng, 60, 300, 2_000),
        concurrency: rng.of(&[0, 0, 0, 0, 1, 2]),
        per_worker: rng.of(&[0, 0, 0, 0, 0, 1]),
        rate: rng.percent(15).then(|| Rate { count: rng.of(&[8, 20, 100]), per: None }),
        priority: rng.of(&[0, 0, 0, -1, 5]),
        lost_after: span(rng, 92, 2_000, 3_500),
        on_success: any_follow_up(rng, number),
        on_failure: any_follow_up(rng, number),
        on_finish: any_follow_up(rng, number),
        ..JobSpec::default()
    };
    if rng.percent(30) {
        job.lock = rng.of(&[LOCKS[0], "acct-{account}", "acct-{account}", "acct-{item.k}"]).into();
        job.lock_timeout = span(rng, 25, 200, 2_000);
    }
    if rng.percent(25) {
        job.limit = rng.of(&[LIMITS[0], LIMITS[0], "db-{account}", "db-{item.k}"]).into();
    }
    if rng.percent(pipelines) {
        job.steps = (0..rng.between(2, 4)).map(|number| any_step(rng, number)).collect();
    } else if rng.percent(10) {
        // The leader waits a minute for a silent service, unless it is told otherwise.
        job.stall_timeout = span(rng, 100, 1_000, 2_000);
        job.run = Some(Action { kind: Some(action::Kind::Http(http(true))), ..Action::default() });
    } else {
        (job.run, job.fanout) = (any_action(rng), any_fanout(rng));
        job.stateful = job.fanout.is_none() && rng.percent(20);
    }
    if rng.percent(12) {
        job = JobSpec { schedule: Some(any_schedule(rng, now)), ..plain(job) };
    }
    job
}

/// The job without what keeps a run from being decided ahead. Chance alone seldom gives one.
fn plain(job: JobSpec) -> JobSpec {
    let (lock, lock_timeout, limit, concurrency, per_worker, rate) = <_>::default();
    let ungated = JobSpec { lock, lock_timeout, limit, concurrency, per_worker, rate, ..job };
    JobSpec { fanout: None, placement: None, stateful: false, ..ungated }
}

/// A job whose runs are decided ahead if their gates have room.
fn gated(rng: &mut Random, number: usize, now: i64) -> JobSpec {
    let mut job = plain(any_job(rng, number, now, 0));
    let every = schedule::Kind::Every(duration(rng.of(&[200, 400, 1_000]) * MILLI));
    job.schedule = Some(Schedule { kind: Some(every), ..any_schedule(rng, now) });
    let shards = Fanout { mode: Mode::Sharded.into(), shards: 2, ..Fanout::default() };
    job.fanout = rng.percent(30).then_some(shards);
    // Shards seldom fit through these gates together.
    let least = u32::from(job.fanout.is_none());
    for _ in 0..rng.between(least, least + 1) {
        match rng.below(4) {
            0 => job.lock = rng.of(&LOCKS[..2]).into(),
            1 => job.limit = LIMITS[0].into(),
            2 => job.concurrency = rng.between(1, 2),
            _ => job.rate = Some(Rate { count: rng.of(&[8, 20]), per: None }),
        }
    }
    job
}

pub fn any_schedule(rng: &mut Random, now: i64) -> Schedule {
    let moment =
        |rng: &mut Random, least, most| timestamp((now + rng.millis(least, most)) / MILLI * MILLI);
    let kind = match rng.below(8) {
        0 => schedule::Kind::At(moment(rng, -500, 5_000)),
        1 => schedule::Kind::AfterLast(duration(rng.of(&[300 * MILLI, SECOND]))),
        2 => schedule::Kind::Quartz("*/2 * * * * ?".into()),
        3 => schedule::Kind::Cron("0 0 * * *".into()),
        _ => schedule::Kind::Every(duration(rng.of(&[400, 1_000, 1_000, 1_700]) * MILLI)),
    };
    Schedule {
        kind: Some(kind),
        start: rng.percent(10).then(|| moment(rng, -2_000, 3_000)),
        end: rng.percent(10).then(|| moment(rng, 2_000, 9_000)),
        jitter: span(rng, 25, 1, 1_500),
        calendar: if rng.percent(20) { CALENDAR } else { "" }.into(),
        ..Schedule::default()
    }
}

fn any_action(rng: &mut Random) -> Option<Action> {
    let name = if rng.percent(15) { "rare" } else { "work" };
    Some(Action { kind: Some(action::Kind::Handler(name.into())), ..Action::default() })
}

fn http(is_async: bool) -> Http {
    Http { url: "http://service.test/".into(), r#async: is_async, ..Http::default() }
}

fn any_fanout(rng: &mut Random) -> Option<Fanout> {
    let modes = [Mode::Sharded, Mode::Broadcast, Mode::Map, Mode::MapReduce];
    let mode = rng.percent(45).then(|| rng.of(&modes))?;
    let mut fanout = Fanout { mode: mode.into(), ..Fanout::default() };
    match mode {
        Mode::Sharded => fanout.shards = rng.of(&[0, 2, 4]),
        Mode::Broadcast => {}
        _ => (fanout.batch, fanout.max_failed) = (rng.of(&[0, 1, 2]), rng.of(&[0, 2])),
    }
    Some(fanout)
}

fn any_placement(rng: &mut Random) -> Placement {
    match rng.below(4) {
        0 => Placement { hash: "{account}".into(), ..Placement::default() },
        1 => Placement { hash: "{item.k}".into(), ..Placement::default() },
        _ => Placement { labels: [("disk".into(), "ssd".into())].into(), ..Placement::default() },
    }
}

fn any_retry(rng: &mut Random) -> Option<Retry> {
    rng.percent(60).then(|| Retry {
        attempts: rng.between(1, 3),
        backoff: span(rng, 100, 0, 200),
        max_backoff: span(rng, 30, 200, 400),
        lost: rng.percent(30).then(|| rng.between(0, 1)),
    })
}

fn any_step(rng: &mut Random, number: u32) -> Step {
    let is_pinned = rng.percent(10);
    Step {
        name: format!("s{number}"),
        run: any_action(rng),
        after: (0..number)
            .filter(|_| rng.percent(60))
            .map(|earlier| format!("s{earlier}"))
            .collect(),
        queue: if is_pinned { QUEUES[0] } else { rng.of(&["", "", QUEUES[1]]) }.into(),
        fanout: any_fanout(rng).filter(|_| rng.percent(60)),
        timeout: span(rng, 10, 300, 2_000),
        retry: any_retry(rng).filter(|_| rng.percent(30)),
        placement: is_pinned.then(|| Placement { worker: "w0".into(), ..Placement::default() }),
        ..Step::default()
    }
}

/// Has some handlers use steps. Some of a pipeline's steps wait, or have their own gates.
fn add_workflows(rng: &mut Random, job: &mut JobSpec, chance: u32) {
    for step in &mut job.steps {
        if rng.percent(chance / 2) {
            *step = any_wait(rng, std::mem::take(step));
        } else if rng.percent(chance) {
            step.lock = rng.of(&["", "", LOCKS[0], "acct-{account}", "acct-{item.k}"]).into();
            step.limit = rng.of(&["", "", LIMITS[0], "db-{item.k}"]).into();
            step.stall_timeout = span(rng, 20, 1_000, 2_000);
        }
    }
    let actions = job.steps.iter_mut().flat_map(|step| &mut step.run).chain(&mut job.run);
    for action in actions {
        if let Some(action::Kind::Handler(name)) = &mut action.kind
            && rng.percent(chance)
        {
            *name = workflows::HANDLER.into();
        }
    }
}

/// Makes some tasks pods, but none of a map. A job that has one is more often under a lock.
fn add_pods(rng: &mut Random, job: &mut JobSpec, chance: u32) {
    let steps = job.steps.iter_mut().map(|step| (&mut step.run, step.fanout));
    for (action, fanout) in steps.chain([(&mut job.run, job.fanout)]) {
        let is_map = matches!(fanout.unwrap_or_default().mode(), Mode::Map | Mode::MapReduce);
        if let Some(action) = action.as_mut().filter(|_| !is_map && rng.percent(chance)) {
            let pod = Pod { image: "work".into(), ..Pod::default() };
            action.kind = Some(action::Kind::Pod(pod.into()));
            job.stateful = false;
            if job.lock.is_empty() && rng.percent(20) {
                job.lock = LOCKS[0].into();
            }
        }
    }
}

fn any_wait(rng: &mut Random, Step { name, after, .. }: Step) -> Step {
    let span = Some(duration((plan::wait_span(rng) / MILLI + 1) * MILLI));
    let step = Step { name, after, timeout: span.filter(|_| rng.percent(50)), ..Step::default() };
    match rng.below(3) {
        0 => Step { sleep: span, timeout: None, ..step },
        1 => Step { wait_for: rng.of(&SIGNALS).into(), ..step },
        _ => Step { approval: Some(plan::approval(rng)), ..step },
    }
}

fn any_follow_up(rng: &mut Random, number: usize) -> Option<Box<FollowUp>> {
    rng.percent(8).then(|| Box::new(follow_up_of(rng, number)))
}

pub fn follow_up_of(rng: &mut Random, number: usize) -> FollowUp {
    if number > 0 && rng.percent(60) {
        FollowUp { kind: Some(follow_up::Kind::Job(job_name(rng.below(number)))), ..<_>::default() }
    } else {
        let retry = Retry { attempts: 2, backoff: span(rng, 100, 0, 200), ..Retry::default() };
        FollowUp {
            kind: Some(follow_up::Kind::Http(http(false))),
            retry: Some(retry),
            ..<_>::default()
        }
    }
}
