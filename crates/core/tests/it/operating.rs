//! Cancelling, retrying and marking runs.

use duely_core::{Command, Finished, RefusalKind, Reply};
use duely_proto::RunId;
use duely_proto::time::SECOND;
use duely_proto::v1::RunState;
use duely_proto::wire::Ending;

use crate::rig::{HOUR, Rig, after, assert_has, delete, run_of};

const JOB: &str = "{name: j, run: {handler: noop}}";

fn working() -> Rig {
    Rig::with(JOB).and_workers(1, 4)
}

/// Submits a run, whose one attempt ends this way.
fn run_once(rig: &mut Rig, job: &str, ending: Ending) -> RunId {
    let run = rig.submit(job, &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, ending);
    run
}

/// How many runs a bulk command changed, and how many it left out for each reason.
fn bulk(rig: &mut Rig, command: Command) -> (u64, Vec<String>) {
    let Ok(Reply::Changed(changed, left_out)) = rig.ask(command) else { panic!("no count") };
    let lines = left_out.into_messages().into_iter();
    (changed, lines.map(|it| format!("{}: {}", it.count, it.reason)).collect())
}

#[test]
fn a_cancelled_run_stays_cancelled_when_its_attempt_succeeds_late() {
    let mut rig = working();
    let run = rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    rig.cancel(run);
    assert_eq!(rig.kill_orders(), [grant.claim]);
    rig.fail_over(SECOND);
    assert_eq!(rig.kill_orders(), [grant.claim], "a new leader repeats the order");
    rig.succeed(&grant, "1");
    assert_eq!((rig.workers()[0].running, rig.state(run)), (0, "cancelled"));
    assert_eq!((rig.endings(run), rig.ended(run).result), (vec!["cancelled"], String::new()));
}

#[test]
fn a_failed_run_is_retried_under_the_same_key_and_the_mended_version() {
    let mut rig = working();
    let run = rig.submit("j", &[("n", "1")]);
    let first = rig.claim(1).unwrap();
    rig.end(&first, Ending::Failed);
    rig.apply("{name: j, run: {handler: noop}, timeout: 1h}");
    rig.retry(run).unwrap();
    let second = rig.run_all(1).remove(0);
    assert_eq!((second.task_key, second.params), (first.task_key, first.params));
    assert_eq!((second.number, second.timeout_us, rig.ended(run).version), (2, HOUR, 2));
    assert_eq!(rig.endings(run), ["failed", "succeeded"]);
    assert_has(&rig.retry(run).unwrap_err().message, &["it succeeded"]);
}

#[test]
fn a_retry_of_what_history_showed_before_another_retry_or_leader_is_refused() {
    let mut rig = working();
    let run = run_once(&mut rig, "j", Ending::Failed);
    let retry = |runs: Finished| Command::Retry { namespace: String::new(), runs };
    let [racing, stale] = [(); 2].map(|()| retry(rig.as_finished(&[run])));
    rig.retry(run).unwrap();
    assert_has(&rig.ask(racing).unwrap_err().message, &["it is under way"]);
    rig.run_all(1);
    rig.fail_over(SECOND);
    assert_eq!(rig.ask(stale).unwrap_err().kind, RefusalKind::NotLeader);
}

#[test]
fn a_record_of_missed_instants_cannot_be_retried() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, schedule: {every: 1h}, misfire: skip}");
    rig.fail_over(3 * HOUR / 2);
    assert_has(&rig.retry(RunId(1)).unwrap_err().message, &["duely job backfill"]);
}

#[test]
fn mark_sets_the_outcome_of_a_finished_run() {
    let mut rig = working();
    let run = run_once(&mut rig, "j", Ending::Failed);
    assert_eq!(rig.mark(run, "", RunState::Cancelled).unwrap_err().kind, RefusalKind::Invalid);
    for _ in 0..2 {
        rig.mark(run, "", RunState::Succeeded).unwrap();
        assert_eq!(rig.ended(run).reason, "marked succeeded by test");
    }
    assert_eq!((rig.state(run), rig.claim(1)), ("succeeded", None));
}

#[test]
fn mark_ends_a_running_run_at_once_and_stops_its_attempt() {
    let mut rig = working();
    let run = rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    assert_has(&rig.mark(run, "nothing", RunState::Failed).unwrap_err().message, &["nothing"]);
    rig.mark(run, "", RunState::Failed).unwrap();
    assert_eq!((rig.kill_orders(), rig.state(run)), (vec![grant.claim], "failed"));
    rig.succeed(&grant, "");
    assert_eq!(rig.ended(run).reason, "marked failed by test");
}

#[test]
fn mark_is_the_way_out_for_a_cancelled_run_whose_worker_is_unheard() {
    let mut rig = working();
    let run = rig.submit("j", &[]);
    rig.claim(1).unwrap();
    rig.kill(1);
    rig.cancel(run);
    assert_has(&rig.mark(run, "main", RunState::Failed).unwrap_err().message, &["is stopping"]);
    rig.mark(run, "", RunState::Failed).unwrap();
    assert_eq!(rig.state(run), "failed");
}

#[test]
fn a_shard_is_marked_by_its_name_or_its_number() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 3}").and_workers(1, 4);
    let run = rig.submit("j", &[]);
    rig.mark(run, "shard-0", RunState::Succeeded).unwrap();
    rig.mark(run, "2", RunState::Failed).unwrap();
    assert_has(&rig.mark(run, "0", RunState::Failed).unwrap_err().message, &["it has succeeded"]);
    assert_eq!(rig.run_all(1).len(), 1);
    assert_eq!(rig.task_states(run), ["shard-0 succeeded", "shard-1 succeeded", "shard-2 failed"]);
    assert_eq!(rig.ended(run).reason, "shard-2: marked failed by test");
}

#[test]
fn bulk_commands_count_the_runs_that_they_leave_out() {
    let mut rig = working();
    rig.apply("{name: gone, run: {handler: noop}}");
    let mut runs = ["j", "j", "gone"].map(|job| run_once(&mut rig, job, Ending::Failed)).to_vec();
    rig.ask(delete("gone")).unwrap();
    let (finished, none) = (rig.as_finished(&runs), String::new);
    let retry = Command::RetryMany { namespace: none(), runs: finished, filter: none() };
    assert_eq!(bulk(&mut rig, retry), (2, vec!["1: its job has been deleted".into()]));

    let running = run_of(&rig.claim(1).unwrap());
    rig.cancel(running);
    runs.push(rig.submit_run(after("j", HOUR)));
    let cancel = Command::CancelMany { namespace: none(), runs, filter: none() };
    let left_out = ["1: it has ended", "1: it is stopping already"].map(String::from);
    assert_eq!(bulk(&mut rig, cancel), (2, left_out.into()));
    assert_eq!(rig.pending(), 1);
}
