//! Random jobs, which mix every mode, schedule, policy, lock and limit.

use duely_proto::time::{Duration, MILLI, SECOND, duration, timestamp};
use duely_proto::v1::{
    Action, Calendar, Fanout, FollowUp, Http, JobSpec, Lane, Misfire, Mode, Overlap, Placement,
    Rate, Retry, Schedule, Step, action, follow_up, schedule,
};

use crate::dice::Dice;

pub const QUEUES: [&str; 2] = ["default", "side"];
pub const LIMITS: [&str; 4] = ["db", "db-a", "db-b", "db-k0"];
pub const LOCKS: [&str; 4] = ["one", "acct-a", "acct-b", "acct-k1"];
const CALENDAR: &str = "days";

pub fn job_name(number: usize) -> String {
    format!("j{number}")
}

/// It excludes no day that a life reaches, so changing it must not change what fires.
pub fn calendar(dice: &mut Dice) -> Calendar {
    let exclude_dates = vec![format!("2031-01-0{}", dice.between(1, 9))];
    Calendar { name: CALENDAR.into(), exclude_dates, ..Calendar::default() }
}

fn span(dice: &mut Dice, chance: u32, least: i64, most: i64) -> Option<Duration> {
    dice.percent(chance).then(|| duration(dice.millis(least, most) / MILLI * MILLI))
}

/// A valid job. It follows up only with jobs of a lower number, so that every chain ends.
pub fn job(dice: &mut Dice, number: usize, now: i64) -> JobSpec {
    loop {
        let job = any_job(dice, number, now);
        if duely_spec::validate(&job).is_ok() {
            return job;
        }
    }
}

/// Makes the first two jobs follow each other up twice, so that each run makes two more.
pub fn tie_in_a_cycle(jobs: &mut [JobSpec]) {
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
pub fn edit(dice: &mut Dice, number: usize, now: i64, old: &JobSpec) -> JobSpec {
    let (other, mut new) = (job(dice, number, now), old.clone());
    match dice.below(7) {
        0 => new.schedule = other.schedule.clone(),
        1 => (new.concurrency, new.per_worker) = (dice.between(0, 2), dice.between(0, 1)),
        2 => new.rate = other.rate,
        3 => (new.overlap, new.misfire) = (other.overlap, other.misfire),
        4 => new.schedule.iter_mut().for_each(|schedule| schedule.jitter = span(dice, 70, 1, 900)),
        5 => {}
        _ => return other,
    }
    if duely_spec::validate(&new).is_ok() { new } else { other }
}

fn any_job(dice: &mut Dice, number: usize, now: i64) -> JobSpec {
    let mut job = JobSpec {
        name: job_name(number),
        schedule: dice.percent(45).then(|| any_schedule(dice, now)),
        params: [("account".into(), "a".into())].into(),
        secrets: dice.percent(8).then(|| "TOKEN".into()).into_iter().collect(),
        queue: dice.of(&["", "", "", QUEUES[1]]).into(),
        lane: dice.of(&[Lane::Unspecified, Lane::Batch, Lane::Batch, Lane::Fast]).into(),
        placement: dice.percent(20).then(|| Box::new(any_placement(dice))),
        timeout: span(dice, 20, 300, 2_000),
        stall_timeout: span(dice, 10, 1_000, 2_000),
        expires: span(dice, 15, 200, 3_000),
        retry: any_retry(dice),
        overlap: dice.of(&[Overlap::Skip, Overlap::Queue, Overlap::Allow, Overlap::Replace]).into(),
        misfire: dice.of(&[Misfire::Once, Misfire::Skip, Misfire::All]).into(),
        misfire_after: span(dice, 60, 300, 2_000),
        concurrency: dice.of(&[0, 0, 0, 0, 1, 2]),
        per_worker: dice.of(&[0, 0, 0, 0, 0, 1]),
        rate: dice.percent(15).then(|| Rate { count: dice.of(&[8, 20, 100]), per: None }),
        priority: dice.of(&[0, 0, 0, -1, 5]),
        lost_after: span(dice, 92, 2_000, 3_500),
        on_success: any_follow_up(dice, number),
        on_failure: any_follow_up(dice, number),
        on_finish: any_follow_up(dice, number),
        ..JobSpec::default()
    };
    if dice.percent(30) {
        job.lock = dice.of(&[LOCKS[0], "acct-{account}", "acct-{account}", "acct-{item.k}"]).into();
        job.lock_timeout = span(dice, 25, 200, 2_000);
    }
    if dice.percent(25) {
        job.limit = dice.of(&[LIMITS[0], LIMITS[0], "db-{account}", "db-{item.k}"]).into();
    }
    if dice.percent(15) {
        job.steps = (0..dice.between(2, 4)).map(|number| any_step(dice, number)).collect();
    } else if dice.percent(10) {
        // The leader waits a minute for a silent service, unless it is told otherwise.
        job.stall_timeout = span(dice, 100, 1_000, 2_000);
        job.run = Some(Action { kind: Some(action::Kind::Http(http(true))), ..Action::default() });
    } else {
        (job.run, job.fanout) = (any_action(dice), any_fanout(dice));
        job.stateful = job.fanout.is_none() && dice.percent(20);
    }
    job
}

fn any_schedule(dice: &mut Dice, now: i64) -> Schedule {
    let moment =
        |dice: &mut Dice, least, most| timestamp((now + dice.millis(least, most)) / MILLI * MILLI);
    let kind = match dice.below(8) {
        0 => schedule::Kind::At(moment(dice, -500, 5_000)),
        1 => schedule::Kind::AfterLast(duration(dice.of(&[300 * MILLI, SECOND]))),
        2 => schedule::Kind::Quartz("*/2 * * * * ?".into()),
        3 => schedule::Kind::Cron("0 0 * * *".into()),
        _ => schedule::Kind::Every(duration(dice.of(&[400, 1_000, 1_000, 1_700]) * MILLI)),
    };
    Schedule {
        kind: Some(kind),
        start: dice.percent(10).then(|| moment(dice, -2_000, 3_000)),
        end: dice.percent(10).then(|| moment(dice, 2_000, 9_000)),
        jitter: span(dice, 25, 1, 1_500),
        calendar: if dice.percent(20) { CALENDAR } else { "" }.into(),
        timezone: String::new(),
    }
}

fn any_action(dice: &mut Dice) -> Option<Action> {
    let name = if dice.percent(15) { "rare" } else { "work" };
    Some(Action { kind: Some(action::Kind::Handler(name.into())), ..Action::default() })
}

fn http(is_async: bool) -> Http {
    Http { url: "http://service.test/".into(), r#async: is_async, ..Http::default() }
}

fn any_fanout(dice: &mut Dice) -> Option<Fanout> {
    let modes = [Mode::Sharded, Mode::Broadcast, Mode::Map, Mode::MapReduce];
    let mode = dice.percent(45).then(|| dice.of(&modes))?;
    let mut fanout = Fanout { mode: mode.into(), ..Fanout::default() };
    match mode {
        Mode::Sharded => fanout.shards = dice.of(&[0, 2, 4]),
        Mode::Broadcast => {}
        _ => (fanout.batch, fanout.max_failed) = (dice.of(&[0, 1, 2]), dice.of(&[0, 2])),
    }
    Some(fanout)
}

fn any_placement(dice: &mut Dice) -> Placement {
    match dice.below(4) {
        0 => Placement { hash: "{account}".into(), ..Placement::default() },
        1 => Placement { hash: "{item.k}".into(), ..Placement::default() },
        _ => Placement { labels: [("disk".into(), "ssd".into())].into(), ..Placement::default() },
    }
}

fn any_retry(dice: &mut Dice) -> Option<Retry> {
    dice.percent(60).then(|| Retry {
        attempts: dice.between(1, 3),
        backoff: span(dice, 100, 0, 200),
        max_backoff: span(dice, 30, 200, 400),
        lost: dice.percent(30).then(|| dice.between(0, 1)),
    })
}

fn any_step(dice: &mut Dice, number: u32) -> Step {
    let is_pinned = dice.percent(10);
    Step {
        name: format!("s{number}"),
        run: any_action(dice),
        after: (0..number)
            .filter(|_| dice.percent(60))
            .map(|earlier| format!("s{earlier}"))
            .collect(),
        queue: if is_pinned { QUEUES[0] } else { dice.of(&["", "", QUEUES[1]]) }.into(),
        fanout: any_fanout(dice).filter(|_| dice.percent(60)),
        timeout: span(dice, 10, 300, 2_000),
        retry: any_retry(dice).filter(|_| dice.percent(30)),
        placement: is_pinned.then(|| Placement { worker: "w0".into(), ..Placement::default() }),
    }
}

fn any_follow_up(dice: &mut Dice, number: usize) -> Option<Box<FollowUp>> {
    if !dice.percent(8) {
        return None;
    }
    Some(Box::new(if number > 0 && dice.percent(60) {
        FollowUp {
            kind: Some(follow_up::Kind::Job(job_name(dice.below(number)))),
            ..<_>::default()
        }
    } else {
        let retry = Retry { attempts: 2, backoff: span(dice, 100, 0, 200), ..Retry::default() };
        FollowUp {
            kind: Some(follow_up::Kind::Http(http(false))),
            retry: Some(retry),
            ..<_>::default()
        }
    }))
}
