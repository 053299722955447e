//! Locks, concurrency, shared limits, rates and paused queues, through failovers and every ending.

use std::slice;

use duely_core::Command;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::RunState;
use duely_proto::wire::{Ending, Outcome};

use crate::rig::{Rig, UNTIL_LOST, assert_has, jobs_of, pause, run_of, runs_of, set_limit};

#[test]
fn a_locks_waiters_hold_no_slot_add_no_lag_and_keep_their_order_across_jobs() {
    let names = ["e", "d", "c", "b", "a"];
    let job = |name| format!("- {{name: {name}, lock: one, run: {{handler: noop}}}}\n");
    let jobs = names.map(job).concat() + "- {name: free, run: {handler: noop}}";
    let mut rig = Rig::with(&jobs).and_workers(1, 2);
    let runs = names.map(|name| rig.submit(name, &[]));
    let mut holder = rig.claim(1).unwrap();
    rig.submit("free", &[]);
    assert_eq!(jobs_of(&rig.run_all(1)), ["free"]);
    let why = rig.explain(runs[4]);
    assert_eq!(why.cause, "lock");
    assert_has(&why.sentence, &[&format!("held by run {} of job e", runs[0])]);
    assert_eq!(rig.queue_counts(), "1 running, 4 held, 0 backlog, 1 free");
    assert_eq!(rig.lag("default"), 0);

    rig.fail_over(SECOND);
    let [lock] = &rig.locks()[..] else { panic!("one lock") };
    assert_eq!((&*lock.key, &lock.run, lock.waiting), ("one", &runs[0].to_string(), 4));
    for name in &names[1..] {
        assert_eq!(rig.claim(1), None);
        rig.succeed(&holder, "");
        let next = rig.claim(1).unwrap();
        assert_eq!((&*next.job, &*next.lock), (*name, "one"));
        assert!(next.fencing_token > holder.fencing_token && holder.fencing_token > 0);
        holder = next;
    }
    rig.succeed(&holder, "");
    assert_eq!(rig.state(runs[4]), "succeeded");
}

#[test]
fn a_lock_by_item_keeps_only_the_same_key_apart() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, mode: map, lock: 'album/{item.album}'}")
            .and_workers(1, 8);
    let run = rig.submit("j", &[]);
    rig.split(1, (0..12).map(|number| format!(r#"{{"album":{}}}"#, number % 3)));
    for waiting in (0..4).rev() {
        let grants = rig.claim_all(1);
        let keys: Vec<_> = grants.iter().map(|grant| &grant.lock).collect();
        assert_eq!(keys, ["album/0", "album/1", "album/2"]);
        rig.fail_over(SECOND);
        assert_eq!(Vec::from_iter(rig.locks().iter().map(|lock| lock.waiting)), [waiting; 3]);
        grants.iter().for_each(|grant| rig.succeed(grant, ""));
    }
    assert_eq!(rig.state(run), "succeeded");
}

#[test]
fn a_lock_that_is_held_outside_is_tried_again_without_an_attempt_until_its_timeout() {
    let mut rig = Rig::with(
        "{name: j, run: {handler: noop}, lock: k, lock_timeout: 1s, retry: {attempts: 3}}",
    )
    .and_workers(1, 1);
    let run = rig.submit("j", &[]);
    let find_it_busy = |rig: &mut Rig| {
        let grant = rig.claim(1).unwrap();
        let outcome = Outcome { error: "it is held outside Duely".into(), ..<_>::default() };
        rig.end_with(&grant, Ending::LockBusy, outcome);
    };
    for _ in 0..2 {
        find_it_busy(&mut rig);
        assert_eq!((rig.claim(1), rig.why(run)), (None, "lock".into()));
        assert_has(&rig.explain(run).sentence, &["outside Duely"]);
        rig.wait(500 * MILLI);
    }
    find_it_busy(&mut rig);
    assert_eq!((rig.state(run), rig.attempts(run)), ("failed", Vec::new()));
    assert_has(&rig.ended(run).reason, &["not free within 1s", "outside Duely"]);
}

#[test]
fn concurrency_and_per_worker_hold_across_a_failover() {
    for (limit, cause, running) in
        [("concurrency: 3", "concurrency", [3, 0]), ("per_worker: 2", "per_worker", [2, 2])]
    {
        let mut rig =
            Rig::with(&format!("{{name: j, run: {{handler: noop}}, {limit}}}")).and_workers(2, 8);
        let runs = rig.submit_many("j", 12);
        let grants = [rig.claim_all(1), rig.claim_all(2)];
        assert_eq!(grants.each_ref().map(Vec::len), running);
        rig.fail_over(SECOND);
        assert_eq!((rig.claim(1), rig.claim(2), rig.why(runs[11])), (None, None, cause.into()));
        rig.succeed(&grants[0][0], "");
        assert_eq!(rig.claim_all(1).len(), 1);
    }
}

#[test]
fn a_rate_holds_for_all_workers_together() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, rate: 10/s}").and_workers(2, 16);
    let (asked, runs) = (rig.wall(), rig.submit_many("j", 20));
    let mut grants = rig.run_all(1);
    assert_eq!(rig.why(runs[19]), "rate");
    for round in 0..220 {
        rig.wait(10 * MILLI);
        grants.extend(rig.run_all(1 + round % 2));
    }
    for (before, grant) in (0..).zip(&grants) {
        let waited = grant.granted_us - asked;
        assert!(waited >= before * 100 * MILLI, "start {before} came after {waited} µs");
    }
    assert_eq!(runs.iter().filter(|run| rig.state(**run) == "succeeded").count(), 20);
}

#[test]
fn a_shared_limit_changes_live_binds_two_jobs_and_pauses_at_zero() {
    const NEWS: &str = "encoder/news";
    let mut rig = Rig::with(
        "[{name: a, run: {handler: noop}, limit: 'encoder/{line}'},
          {name: b, run: {handler: noop}, limit: 'encoder/{line}'}]",
    )
    .and_workers(1, 8);
    rig.ask(set_limit(NEWS, 0)).unwrap();
    let runs = ["a", "b", "a", "b", "a"].map(|job| rig.submit(job, &[("line", "news")]));
    let sport = rig.submit("a", &[("line", "sport")]);
    assert_eq!((runs_of(&rig.run_all(1)), rig.why(runs[0])), (vec![sport], "limit".into()));
    rig.ask(set_limit(NEWS, 1)).unwrap();
    let mut grants = rig.claim_all(1);
    assert_eq!(rig.limit(NEWS), (1, 4));
    rig.ask(set_limit(NEWS, 3)).unwrap();
    grants.extend(rig.claim_all(1));

    rig.ask(set_limit(NEWS, 1)).unwrap();
    rig.fail_over(SECOND);
    for (grant, running) in grants.iter().zip([3, 2, 1]) {
        assert_eq!((rig.claim(1), rig.limit(NEWS)), (None, (running, 2)));
        rig.succeed(grant, "");
    }
    assert_eq!(runs_of(&rig.claim_all(1)), [runs[3]]);
}

#[test]
fn no_ending_leaks_a_lock_or_a_permit() {
    let gates = "run: {handler: noop}, lock: one, limit: scarce, concurrency: 1, retry: {lost: 0}";
    let mut rig =
        Rig::with(&format!("[{{name: j, {gates}}}, {{name: late, expires: 500ms, {gates}}}]"))
            .and_workers(2, 2);
    rig.ask(set_limit("scarce", 1)).unwrap();
    let runs = rig.submit_many("j", 7);
    let mut tokens = Vec::new();
    let mut start = |rig: &mut Rig, worker, run: usize| {
        let grants = rig.claim_all(worker);
        assert_eq!(runs_of(&grants), slice::from_ref(&runs[run]));
        tokens.push(grants[0].fencing_token);
        grants[0].clone()
    };
    let cancelled = start(&mut rig, 1, 0);
    let late = rig.submit("late", &[]);
    rig.wait(SECOND);
    assert_eq!(rig.state(late), "missed");
    rig.cancel(runs[1]);
    rig.cancel(runs[0]);
    rig.end(&cancelled, Ending::Killed);
    let marked = start(&mut rig, 1, 2);
    rig.mark(run_of(&marked), "", RunState::Failed).unwrap();
    start(&mut rig, 1, 3);
    rig.kill(1);
    rig.wait(UNTIL_LOST);
    for (run, ending) in [(4, Ending::TimedOut), (5, Ending::Failed), (6, Ending::Succeeded)] {
        let grant = start(&mut rig, 2, run);
        rig.end(&grant, ending);
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    assert_eq!((rig.limit("scarce"), rig.locks(), rig.pending()), ((0, 0), Vec::new(), 0));
}

#[test]
fn a_paused_queue_starts_nothing_across_a_failover_and_others_go_on() {
    let mut rig = Rig::with(
        "[{name: here, run: {handler: noop}}, {name: there, queue: other, run: {handler: noop}}]",
    )
    .and_workers(1, 1);
    rig.join_queue(2, 1, "other");
    let runs = rig.submit_many("here", 3);
    let running = rig.claim(1).unwrap();
    assert_eq!(rig.lag("default"), 2);
    rig.ask(Command::PauseQueue(pause("default", ""))).unwrap();
    rig.succeed(&running, "");
    rig.fail_over(SECOND);
    rig.submit("there", &[]);
    assert_eq!((rig.claim(1), rig.run_all(2).len()), (None, 1));
    assert_eq!((rig.why(runs[1]), rig.lag("default")), ("queue_paused".into(), 0));
    assert_eq!(rig.queue_counts(), "0 running, 2 held, 0 backlog, 1 free");
    rig.ask(Command::ResumeQueue(pause("default", ""))).unwrap();
    assert_eq!(runs_of(&rig.run_all(1)), runs[1..]);
}

#[test]
fn the_list_of_locks_is_bounded_and_the_count_is_not() {
    let mut rig = Rig::with("{name: a, params: {n: '0'}, lock: 'l/{n}', run: {handler: noop}}");
    rig.join(1, 1);
    for number in 0..1_001 {
        rig.submit("a", &[("n", &number.to_string())]);
    }
    assert_eq!((rig.locks().len(), rig.lock_count()), (1_000, 1_001));
}
