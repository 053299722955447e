//! What is listed as upcoming is what then fires.

use duely_core::{Command, Refusal, list_upcoming};
use duely_proto::time::{MILLI, Micros, SECOND, duration};
use duely_proto::v1::{ListUpcomingRequest, ListUpcomingResponse};

use crate::rig::{DAY, HOUR, MINUTE, Rig, after, assert_has, sorted};

fn ask(rig: &mut Rig, request: &ListUpcomingRequest) -> Result<ListUpcomingResponse, Refusal> {
    rig.ask(Command::Sync).unwrap();
    list_upcoming(rig.stored(), request, rig.wall())
}

fn within(span: i64, limit: u32) -> ListUpcomingRequest {
    ListUpcomingRequest { within: Some(duration(span)), limit, ..<_>::default() }
}

/// Each row of all pages as its due time and its job. The time goes on by `pause` between them.
fn rows(rig: &mut Rig, mut request: ListUpcomingRequest, pause: i64) -> Vec<(i64, String)> {
    let mut rows = Vec::new();
    loop {
        let page = ask(rig, &request).unwrap();
        rows.extend(page.upcoming.into_iter().map(|row| (row.due.micros(), row.job)));
        if page.next_page.is_empty() {
            return rows;
        }
        request.page = page.next_page;
        rig.wait(pause);
    }
}

fn busy() -> Rig {
    let mut rig = Rig::new().and_workers(1, 8);
    rig.list_masters(&[]);
    rig.apply(
        "
calendars: [{name: off, exclude_weekdays: [mon]}]
jobs:
- {name: cron, labels: {team: a}, schedule: {cron: '* * * * *', jitter: 40s}, run: {handler: noop}}
- {name: both, schedules: [{every: 1m}, {every: 2m}], run: {handler: noop}}
- {name: bounded, schedule: {every: 30s, start: '2025-01-06T12:02:00Z', end: '2025-01-06T12:03:10Z'}, run: {handler: noop}}
- {name: once, schedule: {at: '2025-01-06T12:04:00Z'}, run: {handler: noop}}
- {name: holiday, schedule: {every: 1m, calendar: off}, run: {handler: noop}}
- {name: paused, paused: true, schedule: {every: 1m}, run: {handler: noop}}
- {name: manual, labels: {team: a}, run: {handler: noop}}
",
    );
    for (job, delay) in
        [("manual", MINUTE), ("manual", MINUTE), ("manual", HOUR), ("paused", MINUTE)]
    {
        rig.submit_run(after(job, delay));
    }
    rig
}

#[test]
fn the_list_is_what_fires_whatever_the_size_of_its_pages() {
    let mut rig = busy();
    rig.fail_over(SECOND);
    let (listed, until) = (rows(&mut rig, within(5 * MINUTE, 0), 0), rig.wall() + 5 * MINUTE);
    assert!(listed.is_sorted_by_key(|(due, _)| *due));
    for limit in [1, 2, 7] {
        assert_eq!(rows(&mut rig, within(5 * MINUTE, limit), 0), listed);
    }
    let timeline = ask(&mut rig, &ListUpcomingRequest { buckets: 7, ..within(5 * MINUTE, 1) });
    let timeline = timeline.unwrap();
    assert_eq!((timeline.jobs, timeline.timeline.len()), (5, 5));
    for lane in timeline.timeline {
        let own = listed.iter().filter(|(_, job)| *job == lane.job).count();
        assert_eq!(lane.counts.iter().sum::<u64>(), own as u64, "{}", lane.job);
    }
    rig.work(1, 5 * MINUTE + 5 * SECOND);
    let fired = rig.finished().into_iter().map(|run| (run.due.micros(), run.job));
    assert_eq!(sorted(fired.filter(|(due, _)| *due <= until)), sorted(listed));
}

#[test]
fn it_is_filtered_by_job_and_by_label_and_refuses_what_it_cannot_list() {
    let mut rig = busy();
    let jobs = |rig: &mut Rig, request| {
        let mut jobs = sorted(rows(rig, request, 0).into_iter().map(|(_, job)| job));
        jobs.dedup();
        jobs
    };
    let labels = [("team".into(), "a".into())].into();
    assert_eq!(
        jobs(&mut rig, ListUpcomingRequest { labels, ..<_>::default() }),
        ["cron", "manual"]
    );
    let of = |job: &str| ListUpcomingRequest { job: job.into(), ..<_>::default() };
    assert_eq!(jobs(&mut rig, of("once")), ["once"]);
    let page = ListUpcomingRequest { page: format!("{0}_{0}_1_0_0", i64::MAX), ..<_>::default() };
    for (request, words) in [
        (of("nobody"), "nobody"),
        (within(0, 0), "within:"),
        (within(367 * DAY, 0), "within:"),
        (page, "page:"),
    ] {
        assert_has(&ask(&mut rig, &request).unwrap_err().message, &[words]);
    }
}

#[test]
fn an_instant_that_is_decided_ahead_between_two_pages_comes_once() {
    let mut rig = Rig::with(
        "[{name: a, schedule: {every: 1s}, run: {handler: noop}},
          {name: b, schedule: {every: 1s}, run: {handler: noop}}]",
    );
    let listed = rows(&mut rig, within(SECOND, 1), 990 * MILLI);
    assert_eq!(Vec::from_iter(listed.iter().map(|(_, job)| job)), ["a", "b"]);
    assert_eq!(rig.pending(), 2);
}

#[test]
fn a_year_of_a_fast_job_is_counted_and_not_walked() {
    let mut rig = Rig::with("{name: a, schedule: {every: 10ms}, run: {handler: noop}}");
    let page = ask(&mut rig, &ListUpcomingRequest { buckets: 1, ..within(365 * DAY, 3) }).unwrap();
    assert_eq!(page.upcoming.len(), 3);
    assert_eq!(page.timeline[0].counts, [(365 * DAY / (10 * MILLI)) as u64]);
}
