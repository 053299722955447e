//! Jobs and runs by their labels, and marks in bulk.

use std::collections::BTreeMap;

use duely_core::{Command, Reply, jobs_to_pause, labelled_jobs, list_labels};
use duely_proto::time::MILLI;
use duely_proto::v1::{self, RunState};
use duely_proto::wire::Ending;
use duely_proto::{DEFAULT, RunId};

use crate::rig::{HOUR, Rig, after, apply_request, assert_has, delete, jobs_of, pause, run_of};

const JOBS: &str = "
- {name: c, labels: {team: pay, tier: 1}, run: {handler: noop}}
- {name: b, labels: {team: pay, team2: x}, run: {handler: noop}}
- {name: a, labels: {team: web, tier: 1}, run: {handler: noop}}
- {name: bare, run: {handler: noop}}
";

fn rig() -> Rig {
    let mut rig = Rig::new().and_workers(1, 4);
    rig.list_masters(&[]);
    rig.apply(JOBS);
    rig
}

fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn changed(reply: Reply) -> (u64, Vec<String>) {
    let Reply::Changed(count, left_out) = reply else { panic!("{reply:?}") };
    (count, left_out.into_messages().into_iter().map(|it| it.reason).collect())
}

#[test]
fn labels_follow_the_current_version_and_several_mean_all() {
    let mut rig = rig();
    let [b, c] = ["b", "c"].map(|job| rig.submit(job, &[]));
    let found = |rig: &Rig, pairs| {
        let (labels, state) = (labels(pairs), rig.stored());
        let request = v1::ListJobsRequest { labels: labels.clone(), ..<_>::default() };
        let page = state.list_jobs(&request, rig.wall());
        let names = Vec::from_iter(page.jobs.into_iter().map(|job| job.name));
        assert_eq!(
            (page.total, &names),
            (names.len() as u64, &labelled_jobs(state, DEFAULT, &labels))
        );
        let filter = v1::RunFilter { labels, ..<_>::default() };
        (names.join(" "), state.find_runs(DEFAULT, &filter, RunId::MAX, 10, rig.wall()))
    };
    assert_eq!(found(&rig, &[("team", "pay")]), ("b c".into(), vec![c, b]));
    assert_eq!(found(&rig, &[("team", "pay"), ("tier", "1")]), ("c".into(), vec![c]));
    rig.apply("{name: b, labels: {team: web}, run: {handler: noop}}");
    rig.ask(delete("a")).unwrap();
    // Among many, the few are found another way.
    rig.apply(&String::from_iter(
        (0..50).map(|n| format!("- {{name: j{n}, run: {{handler: x}}}}\n")),
    ));
    rig.fail_over(0);
    assert_eq!(found(&rig, &[("team", "pay")]), ("c".into(), vec![c]));
    assert_eq!(found(&rig, &[("team", "web")]), ("b".into(), vec![b]));
}

#[test]
fn counts_are_grouped_by_a_label() {
    let mut rig = rig();
    rig.submit_many("b", 5);
    rig.submit_run(after("c", HOUR));
    rig.claim_up_to(1, 2);
    rig.ask(Command::PauseJob(pause("a", ""))).unwrap();
    let request = v1::ListLabelsRequest { key: "team".into(), ..<_>::default() };
    let answer = list_labels(rig.stored(), &request, &rig.held_runs());
    assert_eq!((answer.keys.join(" "), answer.values), ("team team2 tier".into(), 2));
    let counts = |it: &v1::LabelGroup| [it.jobs, it.paused, it.scheduled, it.queued, it.running];
    assert_eq!(
        Vec::from_iter(answer.groups.iter().map(|it| (&*it.value, counts(it)))),
        [("pay", [2, 0, 1, 3, 2]), ("web", [1, 1, 0, 0, 0]), ("", [1, 0, 0, 0, 0])]
    );
}

#[test]
fn a_bulk_pause_changes_only_what_still_matches_and_keeps_an_earlier_note() {
    let mut rig = rig();
    rig.ask(Command::PauseJob(pause("c", "mine"))).unwrap();
    let request = v1::BulkJobsRequest { labels: labels(&[("team", "pay")]), ..<_>::default() };
    assert_eq!(jobs_to_pause(rig.stored(), &request, true).ids, ["b"]);
    let names = ["a", "b", "c"].map(String::from).into();
    let request = v1::BulkJobsRequest { names, note: "all".into(), ..request };
    let reply = rig.ask(Command::PauseJobs { request: request.clone(), pause: true }).unwrap();
    let reasons = ["it is paused already", "it no longer has these labels"].map(String::from);
    assert_eq!(changed(reply), (1, reasons.into()));
    rig.fail_over(0);
    assert_eq!(["b", "c"].map(|job| rig.job(job).pause_note), ["all", "mine"]);
    for job in ["a", "b", "c"] {
        rig.submit(job, &[]);
    }
    assert_eq!(jobs_of(&rig.run_all(1)), ["a"]);
    assert_eq!(changed(rig.ask(Command::PauseJobs { request, pause: false }).unwrap()).0, 2);
    assert_eq!(rig.run_all(1).len(), 2);
}

#[test]
fn labels_need_every_master_and_do_not_keep_a_run_from_being_decided_ahead() {
    let mut old = Rig::new();
    old.list_masters(&[("old", 1)]);
    assert_has(&old.try_apply(apply_request(JOBS)).unwrap_err().message, &["labels", "old"]);
    let mut rig = rig();
    rig.submit_run(after("a", 100 * MILLI));
    rig.wait(90 * MILLI);
    rig.claim_as(1, 1);
    assert_eq!(rig.running_attempts().len(), 1);
}

#[test]
fn a_bulk_mark_takes_finished_and_unfinished_runs_and_says_what_it_left() {
    let mut rig = rig();
    let ended = ["a", "a", "b"].map(|job| rig.submit(job, &[]));
    for grant in rig.claim_all(1) {
        let is_good = run_of(&grant) == ended[1];
        rig.end(&grant, if is_good { Ending::Succeeded } else { Ending::Failed });
    }
    rig.ask(delete("b")).unwrap();
    let unfinished = rig.submit_many("a", 2);
    rig.claim(1).unwrap();
    let mark = |rig: &mut Rig| Command::MarkMany {
        namespace: DEFAULT.into(),
        state: RunState::Succeeded,
        unfinished: unfinished.clone(),
        finished: rig.as_finished(&ended),
        filter: String::new(),
    };
    let stale = mark(&mut rig);
    rig.fail_over(0);
    assert!(rig.ask(stale).is_err());
    let command = mark(&mut rig);
    let reasons = ["it has succeeded already", "its job has been deleted"].map(String::from);
    assert_eq!(changed(rig.ask(command).unwrap()), (3, reasons.into()));
    assert_eq!(rig.kill_orders().len(), 1);
    for run in [ended[0], unfinished[0], unfinished[1]] {
        assert_eq!(rig.ended(run).reason, "marked succeeded by test");
    }
}
