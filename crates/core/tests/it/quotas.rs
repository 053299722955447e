//! Quotas on runs, bytes, queues and the rate of submissions.

use duely_core::{Command, Effect, RefusalKind, Reply};
use duely_proto::RunId;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::{self, Namespace};
use duely_proto::wire::Ending;

use crate::rig::{Rig, apply_request, keyed, pause, submission};

const JOB: &str = "{name: j, run: {handler: noop}}";

fn many(runs: usize, input_bytes: usize) -> Command {
    let run = v1::Submission { job: "j".into(), input: "x".repeat(input_bytes), ..<_>::default() };
    Command::Submit(v1::SubmitRequest { runs: vec![run; runs], ..<_>::default() })
}

fn rate(max_submit_rate: u32) -> Namespace {
    Namespace { max_submit_rate, ..<_>::default() }
}

#[test]
fn a_backlog_on_the_submit_topic_is_slowed_to_the_rate_across_a_failover() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 200);
    rig.set_quotas(rate(20));
    (0..100).for_each(|_| rig.produce("", "j"));
    assert_eq!((rig.pending(), rig.claim_all(1).len()), (100, 20));
    assert!(
        rig.explain("r-30")
            .sentence
            .ends_with("20 submissions go in a second, and 9 are ahead of it.")
    );
    assert_eq!(rig.findings(), ["Ok quota run r-21"]);
    rig.wait(SECOND);
    assert_eq!(rig.claim_all(1).len(), 20);
    // A new leader begins with one second's allowance.
    rig.fail_over(0);
    rig.wait(MILLI);
    assert_eq!(rig.claim_all(1).len(), 20);
    rig.wait(2 * SECOND);
    assert_eq!(rig.claim_all(1).len(), 40);
    assert!(!rig.effects.iter().any(|effect| matches!(effect, Effect::Reject(_))));
}

#[test]
fn one_tenants_backlog_holds_up_no_other() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 8);
    rig.ask(Command::PutNamespace(Namespace { name: "slow".into(), ..rate(1) })).unwrap();
    rig.try_apply(v1::ApplyRequest { namespace: "slow".into(), ..apply_request(JOB) }).unwrap();
    (0..50).for_each(|_| rig.produce("slow", "j"));
    rig.produce("", "j");
    assert_eq!(rig.claim_all(1).len(), 1);
}

#[test]
fn raising_the_rate_lets_a_backlog_go() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 200);
    rig.set_quotas(rate(1));
    (0..50).for_each(|_| rig.produce("", "j"));
    rig.cancel(RunId(50));
    rig.set_quotas(rate(0));
    assert_eq!(rig.claim_all(1).len(), 49);
}

#[test]
fn a_request_larger_than_the_rate_is_accepted_and_slowed() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 20);
    rig.set_quotas(rate(10));
    rig.ask(many(11, 0)).unwrap();
    assert_eq!(rig.claim_all(1).len(), 10);
    assert_eq!(rig.ask(many(1, 0)).unwrap_err().kind, RefusalKind::Exhausted);
    rig.wait(200 * MILLI);
    rig.ask(many(1, 0)).unwrap();
    assert_eq!(rig.claim_all(1).len(), 2);
}

#[test]
fn a_request_that_can_never_fit_is_told_to_split() {
    let mut rig = Rig::with(JOB);
    rig.set_quotas(Namespace { max_pending_runs: 3, ..<_>::default() });
    assert!(rig.ask(many(4, 0)).unwrap_err().message.contains("split it"));
    rig.ask(many(2, 0)).unwrap();
    let refusal = rig.ask(many(2, 0)).unwrap_err().message;
    assert_eq!(refusal, "this would pass namespace default's quota of 3 pending runs");
}

#[test]
fn bytes_count_until_their_run_ends() {
    let mut rig = Rig::with(JOB);
    rig.set_quotas(Namespace { max_pending_bytes: Some(2_500), ..<_>::default() });
    rig.ask(many(2, 1_000)).unwrap();
    rig.fail_over(SECOND);
    let refusal = rig.ask(many(1, 1_000)).unwrap_err().message;
    assert_eq!(refusal, "this would pass namespace default's quota of 2500 pending bytes");
    rig.cancel(RunId(1));
    rig.ask(many(1, 1_000)).unwrap();
}

#[test]
fn a_retry_needs_room_and_a_schedule_does_not() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 1);
    rig.set_quotas(Namespace { max_pending_runs: 1, ..<_>::default() });
    let failed = rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    rig.submit("j", &[]);
    assert_eq!(rig.retry(failed).unwrap_err().kind, RefusalKind::Exhausted);
    rig.apply("{name: tick, run: {handler: noop}, schedule: {every: 1s}}");
    rig.wait(SECOND);
    assert_eq!(rig.pending(), 2);
}

#[test]
fn the_quota_on_queues_refuses_only_new_ones() {
    let job = |name: &str, queue: &str| {
        apply_request(&format!("{{name: {name}, queue: {queue}, run: {{handler: noop}}}}"))
    };
    let mut rig = Rig::new();
    for name in ["a", "b", "c"] {
        rig.try_apply(job(name, name)).unwrap();
    }
    rig.set_quotas(Namespace { max_queues: Some(2), ..<_>::default() });
    rig.try_apply(job("d", "c")).unwrap();
    let refusal = rig.try_apply(job("e", "e")).unwrap_err().message;
    assert!(refusal.contains("would use 4 queues, over its quota of 2"), "{refusal}");
    rig.join_queue(1, 1, "e");
    assert_eq!(rig.workers(), []);
    // A job that moves frees its old queue, and a quota that is left unset stays.
    rig.set_quotas(Namespace { max_queues: Some(3), ..<_>::default() });
    rig.set_quotas(Namespace::default());
    rig.try_apply(job("a", "e")).unwrap();
    rig.try_apply(job("f", "f")).unwrap_err();
}

#[test]
fn a_queue_gets_no_topic_until_a_task_is_ready_on_it() {
    let mut rig = Rig::with(JOB);
    let opened = |rig: &Rig| rig.effects.iter().any(|it| matches!(it, Effect::OpenQueue { .. }));
    rig.ask(Command::PauseJob(pause("j", ""))).unwrap();
    assert!(matches!(rig.ask(submission("j", &[])), Ok(Reply::Submitted(_))));
    assert!(!opened(&rig));
    rig.ask(Command::ResumeJob(pause("j", ""))).unwrap();
    assert!(opened(&rig));
}

#[test]
fn the_quota_on_jobs_refuses_a_file_whole() {
    let jobs = |count| {
        let job = |number| format!("- {{name: j{number}, run: {{handler: noop}}}}\n");
        apply_request(&(0..count).map(job).collect::<String>())
    };
    let mut rig = Rig::new();
    rig.set_quotas(Namespace { max_jobs: 2, ..<_>::default() });
    let refusal = rig.try_apply(jobs(3)).unwrap_err();
    assert_eq!((refusal.kind, rig.jobs().len()), (RefusalKind::Exhausted, 0));
    rig.try_apply(jobs(2)).unwrap();
    rig.set_quotas(Namespace { max_jobs: 1, ..<_>::default() });
    rig.try_apply(jobs(2)).unwrap();
}

#[test]
fn a_repeated_key_needs_no_room() {
    let mut rig = Rig::with(JOB);
    rig.set_quotas(Namespace { max_pending_runs: 1, ..rate(1) });
    let run = rig.submit_run(keyed("j", "k"));
    assert_eq!(rig.try_submit(vec![keyed("j", "k")]), Ok(vec![(run, true)]));
    assert_eq!(rig.try_submit(vec![keyed("j", "new")]).unwrap_err().kind, RefusalKind::Exhausted);
}

#[test]
fn what_a_slowed_run_stores_counts_towards_the_quota_on_bytes() {
    let mut rig = Rig::with("{name: a, run: {handler: noop}}");
    rig.set_quotas(v1::Namespace {
        max_submit_rate: 1,
        max_pending_bytes: Some(25),
        ..<_>::default()
    });
    (0..10).for_each(|_| rig.produce("default", "a"));
    let counts = rig.node.state().counts("default");
    assert_eq!((counts.pending_runs, counts.pending_bytes), (3, 18));
}
