//! The fields of a random job that came with events. The oracle knows each expression here.

use duely_proto::time::{MILLI, SECOND, duration, timestamp};
use duely_proto::v1::job_trigger::Source;
use duely_proto::v1::{
    Debounce, EventBatch, JobSpec, JobTrigger, KafkaSource, Need, Rate, Schedule, Webhook,
    WebhookScheme, When, schedule,
};

use super::{ACCOUNTS, NAMES, TOPIC};
use crate::jobs::{any_schedule, follow_up_of, job_name, span};
use crate::random::Random;

pub const IS_LARGE: &str = "event.size > 3";
pub const UPSTREAM_HAS_DEFAULT_ACCOUNT: &str = "event.params.account == 'a'";
const ACCOUNT_OF_EVENT: &str = "event.account";
pub const HAS_DEFAULT_ACCOUNT: &str = "params.account == 'a'";
/// It fails for the runs that have no such parameter.
pub const IS_NORTH: &str = "params.region == 'north'";
/// The one template of every key.
pub const BY_ACCOUNT: &str = "{account}";
/// The parameter that tells a job's schedules apart, also in a record of skipped instants.
pub const SCHEDULE: &str = "schedule";
/// Its day and its hour go on while those of UTC end.
pub const ZONE: &str = "Asia/Kolkata";
pub const ZONE_OFFSET: i64 = 19_800 * SECOND;

/// Each feature has up to `chance` percent. A job comes only after those of a lower number.
pub fn add_features(rng: &mut Random, job: &mut JobSpec, number: usize, now: i64, chance: u32) {
    if chance == 0 {
        return;
    }
    job.trigger = rng.percent(chance * 2 / 3).then(|| Box::new(any_trigger(rng, number)));
    if number > 0 && rng.percent(chance / 2) {
        job.needs = (0..rng.of(&[1, 1, 2])).map(|_| any_need(rng, number)).collect();
        job.needs_timeout = span(rng, 70, 200, 3_000);
    }
    if rng.percent(chance / 2) {
        job.deadline = span(rng, 100, 50, 2_500);
        job.on_late = (0..rng.of(&[0, 1, 1, 2])).map(|_| follow_up_of(rng, number)).collect();
    }
    for (first, more) in [
        (&job.on_success, &mut job.more_on_success),
        (&job.on_failure, &mut job.more_on_failure),
        (&job.on_finish, &mut job.more_on_finish),
    ] {
        more.extend((first.is_some() && rng.percent(chance)).then(|| follow_up_of(rng, number)));
    }
    add_schedules(rng, job, now, chance);
    add_keys(rng, job, chance);
    for step in &mut job.steps {
        if rng.percent(chance / 2) {
            step.condition = rng.of(&[HAS_DEFAULT_ACCOUNT, HAS_DEFAULT_ACCOUNT, IS_NORTH]).into();
        }
        if !step.after.is_empty() && rng.percent(chance) {
            step.set_when(rng.of(&[When::Succeeded, When::Failed, When::Always]));
        }
    }
}

/// Gives the job one of the other's features.
pub fn edit(rng: &mut Random, job: &mut JobSpec, number: usize, other: &JobSpec) {
    let other = other.clone();
    match rng.below(6) {
        0 => job.trigger = other.trigger,
        1 => (job.needs, job.needs_timeout) = (other.needs, other.needs_timeout),
        2 => (job.deadline, job.on_late) = (other.deadline, other.on_late),
        3 => (job.concurrency, job.concurrency_key) = (other.concurrency, other.concurrency_key),
        4 => (job.rate, job.rate_key, job.fair) = (other.rate, other.rate_key, other.fair),
        // This may close a cycle, which the leader must then refuse.
        _ => job.needs = vec![Need { job: job_name(number + 1), same: String::new() }],
    }
}

fn any_trigger(rng: &mut Random, number: usize) -> JobTrigger {
    let scheme = WebhookScheme::Github.into();
    let source = match rng.below(if number > 0 { 6 } else { 4 }) {
        0..2 => Source::Event(rng.of(&NAMES).into()),
        2 => Source::Webhook(Webhook { scheme, secret: "HOOK".into() }),
        3 => Source::Kafka(KafkaSource { topic: TOPIC.into() }),
        _ => Source::Job(job_name(rng.below(number))),
    };
    let is_by_job = matches!(source, Source::Job(_));
    let mut trigger = JobTrigger { source: Some(source), ..JobTrigger::default() };
    if rng.percent(40) {
        trigger.condition = if is_by_job { UPSTREAM_HAS_DEFAULT_ACCOUNT } else { IS_LARGE }.into();
    }
    if !is_by_job && rng.percent(60) {
        trigger.params.insert("account".into(), ACCOUNT_OF_EVENT.into());
    }
    let key = rng.of(&["", BY_ACCOUNT]).into();
    let (wait, max) = (span(rng, 100, 100, 1_200), span(rng, 80, 1_200, 1_800));
    match rng.below(4) {
        0 => trigger.debounce = Some(Debounce { key, quiet: wait, max }),
        1 => trigger.batch = Some(EventBatch { key, size: rng.of(&[1, 2, 3, 4]), wait }),
        _ => {}
    }
    trigger
}

fn any_need(rng: &mut Random, number: usize) -> Need {
    let same = rng.of(&["", "day", "hour", "instant", "instant", BY_ACCOUNT, BY_ACCOUNT]).into();
    Need { job: job_name(rng.below(number)), same }
}

fn add_schedules(rng: &mut Random, job: &mut JobSpec, now: i64, chance: u32) {
    if job.needs.iter().any(|need| need.same == "instant") || rng.percent(chance / 4) {
        // Jobs on this schedule share their instants.
        let kind = Some(schedule::Kind::Quartz("* * * * * ?".into()));
        job.schedule = Some(Schedule { kind, jitter: span(rng, 25, 1, 900), ..<_>::default() });
    }
    if let Some(first) = job.schedule.take_if(|_| rng.percent(chance / 2)) {
        job.schedules = vec![first, any_schedule(rng, now)];
        job.schedules.rotate_left(rng.below(2));
    }
    for (index, schedule) in job.schedules.iter_mut().enumerate() {
        if matches!(schedule.kind, Some(schedule::Kind::AfterLast(_))) {
            schedule.kind = Some(schedule::Kind::Every(duration(SECOND)));
        }
        schedule.params.insert(SCHEDULE.into(), index.to_string());
    }
    for schedule in job.schedule.iter_mut().chain(&mut job.schedules) {
        schedule.timezone = if rng.percent(20) { ZONE } else { "" }.into();
        if rng.percent(40) {
            schedule.params.insert("account".into(), rng.of(&ACCOUNTS).into());
        }
        if matches!(schedule.kind, Some(schedule::Kind::Quartz(_) | schedule::Kind::Every(_))) {
            // Or a rerun of the day would be too large for any quota.
            schedule.start.get_or_insert(timestamp((now - SECOND) / MILLI * MILLI));
        }
    }
}

fn add_keys(rng: &mut Random, job: &mut JobSpec, chance: u32) {
    if rng.percent(chance / 3) {
        (job.concurrency, job.concurrency_key) = (rng.between(1, 2), BY_ACCOUNT.into());
    }
    if rng.percent(chance / 3) {
        job.rate = Some(Rate { count: rng.of(&[8, 20]), per: None });
        job.rate_key = BY_ACCOUNT.into();
    }
    if rng.percent(chance / 3) {
        job.fair = BY_ACCOUNT.into();
    }
}
