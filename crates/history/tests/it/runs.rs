use duely_history::Error;
use duely_proto::store::event::Kind;
use duely_proto::time::timestamp;
use duely_proto::v1::{
    Attempt, AttemptState, AuditEntry, ListAttemptsRequest, Run, RunFilter, RunState,
};
use duely_proto::{RunId, TaskId};

use crate::rig::*;

fn numbers(attempts: &[Attempt]) -> Vec<u32> {
    attempts.iter().map(|attempt| attempt.number).collect()
}

#[tokio::test]
async fn a_reopened_run_leaves_the_list_and_keeps_its_attempts() {
    let mut rig = Rig::new().await;
    rig.commit([settled(TaskId::MIN, attempt(1, 1, AttemptState::Succeeded)), succeeded(1)]).await;
    assert_eq!(numbers(&rig.history.attempts(RunId(1), 100).await.unwrap()), [1]);

    rig.commit([ended(run(1, RunState::Failed))]).await;
    let stored = rig.history.run(RunId(1)).await.unwrap().unwrap();
    assert_eq!(stored.run, Some(run(1, RunState::Failed)));

    rig.commit([reopened(1)]).await;
    assert_eq!((rig.ids().await, rig.history.run(RunId(1)).await), (vec![], Ok(None)));

    rig.commit([settled(TaskId::MIN, attempt(1, 2, AttemptState::Succeeded)), succeeded(1)]).await;
    assert_eq!(rig.ids().await, [1]);
    assert_eq!(numbers(&rig.history.attempts(RunId(1), 100).await.unwrap()), [1, 2]);
    assert_eq!(numbers(&rig.history.attempts(RunId(1), 1).await.unwrap()), [2]);
}

#[tokio::test]
async fn paged_lists_agree_with_a_plain_filter() {
    let mut rig = Rig::new().await;
    let made = |id: u64| Run {
        namespace: if id.is_multiple_of(5) { "other" } else { "default" }.into(),
        job: if id % 701 == 1 { "rare" } else { "common" }.into(),
        attempt_count: if id == 1_234 { 3 } else { 1 },
        ..run(id, if id.is_multiple_of(97) { RunState::Failed } else { RunState::Succeeded })
    };
    // Runs end in another order than they were made.
    for part in [2, 0, 1] {
        rig.commit((1..3_000).filter(|id| id % 3 == part).map(|id| ended(made(id)))).await;
    }
    let any = RunFilter::default;
    let failed = vec![RunState::Failed.into()];
    type Keep = fn(u64) -> bool;
    let cases: [(RunFilter, Keep); 6] = [
        (any(), |_| true),
        (RunFilter { job: "rare".into(), ..any() }, |id| id % 701 == 1),
        (RunFilter { job: "absent".into(), ..any() }, |_| false),
        (RunFilter { job: "common".into(), states: failed, ..any() }, |id| id % 97 == 0),
        (RunFilter { min_attempts: 2, ..any() }, |id| id == 1_234),
        (RunFilter { since: Some(timestamp(511)), until: Some(timestamp(1_024)), ..any() }, |id| {
            (511..=1_024).contains(&id)
        }),
    ];
    for (filter, keep) in cases {
        let (mut found, mut next) = (Vec::new(), Some(RunId::MAX));
        while let Some(before) = next {
            let page = rig.history.list_runs("default", &filter, before, 300).await.unwrap();
            found.extend(page.rows.iter().map(|ended| ended.id));
            next = page.next;
        }
        let expected = Vec::from_iter((1..3_000).rev().filter(|id| id % 5 != 0 && keep(*id)));
        assert_eq!(found, expected, "{filter:?}");
    }

    let recent = rig.history.recent("default", vec!["rare".into(), "absent".into()], 2).await;
    let ids =
        |job: &Vec<duely_proto::v1::RunBrief>| Vec::from_iter(job.iter().map(|r| r.id.clone()));
    assert_eq!(Vec::from_iter(recent.unwrap().iter().map(ids)), [vec!["r-2104", "r-1403"], vec![]]);
}

#[tokio::test]
async fn the_runs_of_some_jobs_are_found_whether_those_are_few_or_many() {
    let mut rig = Rig::new().await;
    let made = |id: u64| Run { job: format!("j{}", id % 1_300), ..run(id, RunState::Failed) };
    rig.commit((1..3_000).map(|id| ended(made(id)))).await;
    for absent in [0, 20_000] {
        let mut jobs = Vec::from_iter((0..absent).map(|number| format!("absent{number}")));
        jobs.extend(["j7".into(), "j600".into()]);
        let (mut ids, mut next, any) = (Vec::new(), Some(RunId::MAX), RunFilter::default());
        while let Some(below) = next {
            let page = rig.history.list_runs_of(("default", &jobs), &any, below, 2).await.unwrap();
            ids.extend(page.rows.iter().map(|ended| ended.id));
            next = page.next;
        }
        assert_eq!(ids, [2_607, 1_900, 1_307, 600, 7]);
    }
}

#[tokio::test]
async fn attempts_are_listed_latest_first_wherever_they_are_stored() {
    let mut rig = Rig::new().await;
    let (start, mut all) = (now(), Vec::new());
    for (step, id) in (0..40).map(|step| (step, step * 389 % 2_000 + 1)) {
        let state = if step % 4 == 0 { AttemptState::Lost } else { AttemptState::Succeeded };
        let one = Attempt { job: format!("job-{}", step % 3), ..attempt(id, 1, state) };
        let end = ended(Run { job: one.job.clone(), ..run(id, RunState::Succeeded) });
        let events =
            [settled(TaskId::MIN, one.clone())].into_iter().chain((step % 5 > 0).then_some(end));
        rig.write(start + step as i64, events).await;
        all.insert(0, one);
    }
    rig.settle().await;

    for (job, states) in [("", vec![]), ("job-1", vec![]), ("", vec![AttemptState::Lost.into()])] {
        let mut request =
            ListAttemptsRequest { job: job.into(), states, limit: 7, ..Default::default() };
        let mut found = Vec::new();
        loop {
            let page = rig.history.list_attempts(&request).await.unwrap();
            found.extend(page.attempts);
            request.page = page.next_page;
            if request.page.is_empty() {
                break;
            }
        }
        let wanted = |a: &&Attempt| {
            a.job.contains(job) && (request.states.is_empty() || request.states.contains(&a.state))
        };
        assert_eq!(found, Vec::from_iter(all.iter().filter(wanted).cloned()), "{request:?}");
    }
    let junk = ListAttemptsRequest { page: "1.x".into(), ..Default::default() };
    assert!(matches!(rig.history.list_attempts(&junk).await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn a_range_of_tasks_gives_their_attempts() {
    let mut rig = Rig::new().await;
    let first = (0..10).map(|task| settled(TaskId(task), attempt(1, 1, AttemptState::Failed)));
    rig.commit(first.chain([settled(TaskId(4), attempt(1, 2, AttemptState::Succeeded))])).await;

    let latest = rig.history.latest_attempts(RunId(1), [3, 4, 11].map(TaskId)).await.unwrap();
    assert_eq!(Vec::from_iter(latest.iter().map(|(t, a)| (t.0, a.number))), [(3, 1), (4, 2)]);

    let page = rig.history.task_attempts(RunId(1), TaskId(3)..=TaskId::MAX, 2).await.unwrap();
    let rows = Vec::from_iter(page.rows.iter().map(|(task, attempt)| (task.0, attempt.number)));
    assert_eq!((rows, page.next), (vec![(3, 1), (4, 1), (4, 2)], Some(TaskId(5))));
}

#[tokio::test]
async fn the_audit_trail_is_paged_by_namespace() {
    let mut rig = Rig::new().await;
    let entry = |(namespace, subject): (&str, &str)| {
        let (namespace, subject) = (namespace.into(), subject.into());
        Kind::Audit(AuditEntry { namespace, subject, ..AuditEntry::default() })
    };
    rig.commit([("a", "1"), ("b", "2"), ("a", "3")].map(entry)).await;
    rig.commit([entry(("a", "4"))]).await;

    let first = rig.history.audit("a", 2, "").await.unwrap();
    let second = rig.history.audit("a", 2, &first.next_page).await.unwrap();
    let subjects = first.entries.iter().chain(&second.entries).map(|entry| &entry.subject[..]);
    assert_eq!((Vec::from_iter(subjects), &second.next_page[..]), (vec!["4", "3", "1"], ""));
}

#[tokio::test]
async fn a_waiter_hears_of_its_runs_end() {
    let mut rig = Rig::new().await;
    let history = rig.history.clone();
    let waiter = tokio::spawn(async move { history.wait_ended(RunId(2)).await });
    rig.commit([succeeded(1)]).await;
    assert!(!waiter.is_finished());

    rig.write(now(), [ended(run(2, RunState::Missed))]).await;
    assert_eq!(waiter.await.unwrap().unwrap().id, 2);
}
