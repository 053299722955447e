//! Alerts: who is told, once, whoever leads.

use duely_core::{AlertConfig, AlertTry, Command, Config, Effect, Input, Node, Notice, Reply};
use duely_proto::alerts::FLAG_ROUTE;
use duely_proto::store::event::Kind;
use duely_proto::time::SECOND;
use duely_proto::v1::{self, AlertKind, AlertRoute, AlertService};
use duely_proto::wire::{self, Ending};

use crate::backups::{back_up, restore};
use crate::rig::{HOUR, MINUTE, Rig, assert_has, delete, maintenance, pause};

const JOBS: &str =
    "[{name: a, labels: {team: pay}, run: {handler: noop}}, {name: b, run: {handler: noop}}]";
const NONE: [&str; 0] = [];

fn route(name: &str) -> AlertRoute {
    AlertRoute { name: name.into(), service: AlertService::Webhook.into(), ..<_>::default() }
}

fn set(rig: &mut Rig, route: AlertRoute) {
    rig.list_masters(&[]);
    rig.ask(Command::SetAlertRoute(route)).unwrap();
}

/// With the route `all`, and a worker.
fn routed(yaml: &str) -> Rig {
    let mut rig = Rig::new().and_workers(1, 4);
    set(&mut rig, route("all"));
    rig.apply(yaml);
    rig
}

fn run(rig: &mut Rig, job: &str, ending: Ending) {
    rig.submit(job, &[]);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, ending);
}

fn next(rig: &mut Rig, route: &str) -> Option<v1::AlertNotice> {
    match rig.ask(Command::NextAlertNotice { namespace: "default".into(), route: route.into() }) {
        Ok(Reply::AlertNotice(next)) => Some(next.0),
        _ => None,
    }
}

fn deliver(rig: &mut Rig, route: &str) -> Option<v1::AlertNotice> {
    let next = next(rig, route)?;
    let (namespace, route, notice) = ("default".into(), route.into(), next.id.clone());
    let tried = AlertTry { namespace, route, notice, fault: None, is_last: true };
    rig.ask(Command::AlertTried(tried)).unwrap();
    Some(next)
}

/// Delivers all that the route has waiting, as `+kind/subject` for firing and `-` for resolved.
fn told(rig: &mut Rig, route: &str) -> Vec<String> {
    let word = |notice: v1::AlertNotice| {
        let id = notice.alert.unwrap().id.replace("default/", "");
        format!("{}{id}", if notice.resolved { '-' } else { '+' })
    };
    std::iter::from_fn(|| deliver(rig, route)).map(word).collect()
}

#[test]
fn a_failover_neither_repeats_nor_loses_a_notice() {
    let mut rig = routed(JOBS);
    run(&mut rig, "a", Ending::Failed);
    let first = next(&mut rig, "all");
    rig.fail_over(SECOND);
    assert_eq!(next(&mut rig, "all"), first);
    assert_eq!(told(&mut rig, "all"), ["+run_failed/a"]);
    rig.fail_over(SECOND);
    for ending in [Ending::Failed, Ending::Succeeded, Ending::Failed, Ending::Succeeded] {
        run(&mut rig, "a", ending);
        rig.wait(40 * SECOND);
    }
    assert_eq!(told(&mut rig, "all"), NONE, "a job that flaps is no news");
    rig.fail_over(SECOND);
    rig.wait(21 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["-run_failed/a"]);
}

#[test]
fn a_route_takes_its_labels_and_kinds_and_hears_the_end_of_what_it_was_told() {
    let mut rig = routed(JOBS);
    let pay = |name| AlertRoute { labels: [("team".into(), "pay".into())].into(), ..route(name) };
    set(&mut rig, pay("pay"));
    set(&mut rig, AlertRoute { kinds: vec![AlertKind::Deadline.into()], ..route("deadlines") });
    ["a", "b"].into_iter().for_each(|job| run(&mut rig, job, Ending::Failed));
    set(&mut rig, pay("newcomer"));
    rig.wait(2 * SECOND);
    rig.apply("{name: a, labels: {team: other}, run: {handler: noop}}");
    run(&mut rig, "a", Ending::Succeeded);
    rig.wait(62 * SECOND);
    for name in ["pay", "newcomer"] {
        assert_eq!(told(&mut rig, name), ["+run_failed/a", "-run_failed/a"]);
    }
    assert_eq!(told(&mut rig, "deadlines"), NONE);
    let name = v1::NameRequest { name: "all".into(), ..<_>::default() };
    let warnings = rig.warnings(Command::DeleteAlertRoute(name)).join("; ");
    assert_has(&warnings, &["3 undelivered notices", "no recovery for 1 firing alert"]);
}

#[test]
fn a_deadline_a_missed_run_and_a_self_pause_fire_and_recover() {
    let mut rig = routed(
        "[{name: a, deadline: 5s, expires: 10s, run: {handler: noop}},
          {name: b, pause_after_failures: 1, run: {handler: noop}}]",
    );
    run(&mut rig, "b", Ending::Failed);
    assert_eq!(told(&mut rig, "all"), ["+self_paused/b", "+run_failed/b"]);
    rig.submit("a", &[]);
    rig.wait(11 * SECOND);
    rig.fail_over(SECOND);
    rig.wait(70 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["+deadline/a", "+run_missed/a"]);
    run(&mut rig, "a", Ending::Succeeded);
    rig.ask(Command::ResumeJob(pause("b", ""))).unwrap();
    rig.wait(63 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["-run_missed/a", "-deadline/a", "-self_paused/b"]);
}

#[test]
fn what_is_wrong_at_present_is_not_told_again_by_a_new_leader() {
    let mut rig =
        routed("[{name: a, run: {handler: noop}}, {name: b, queue: none, run: {handler: noop}}]");
    let stranded = rig.submit("b", &[]);
    rig.submit("a", &[]);
    rig.wait(59 * SECOND);
    assert_eq!(told(&mut rig, "all"), NONE);
    rig.wait(4 * SECOND);
    let grant = rig.claim(1).unwrap();
    assert_eq!(told(&mut rig, "all"), ["+late/default", "+no_worker/none"]);
    rig.step_clock(HOUR);
    rig.wait(2 * SECOND);
    rig.fail_over(SECOND);
    rig.wait(70 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["+long_running/a", "-late/default"]);
    rig.cancel(stranded);
    rig.end(&grant, Ending::Succeeded);
    rig.fail_over(SECOND);
    rig.wait(70 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["-no_worker/none", "-long_running/a"]);
}

#[test]
fn a_start_that_is_late_counts_though_its_attempt_is_short() {
    let mut rig = routed(JOBS);
    rig.submit("a", &[]);
    rig.fail_over(2 * MINUTE);
    rig.run_all(1);
    rig.wait(2 * SECOND);
    assert_has(&deliver(&mut rig, "all").unwrap().alert.unwrap().summary, &["started 2m late"]);
}

#[test]
fn a_clock_that_stays_wrong_is_told_once() {
    let mut rig = routed(JOBS);
    // The rig's own heartbeats would say that the clock is right.
    let beat = |rig: &mut Rig, seconds| {
        rig.alive.clear();
        for _ in 0..seconds {
            let beat = wire::Heartbeat { clock_offset_us: 3 * SECOND, ..<_>::default() };
            rig.say(1, wire::from_worker::Kind::Heartbeat(beat));
            rig.wait(SECOND);
        }
        rig.alive.insert(1, Vec::new());
    };
    beat(&mut rig, 3);
    assert_eq!(told(&mut rig, "all"), NONE);
    beat(&mut rig, 5);
    rig.fail_over(SECOND);
    beat(&mut rig, 70);
    assert_eq!(told(&mut rig, "all"), ["+clock_skew/w1"]);
    rig.wait(63 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["-clock_skew/w1"]);
}

#[test]
fn maintenance_raises_none_even_as_its_backlog_drains() {
    let mut rig = routed(
        "[{name: a, run: {handler: noop}}, {name: b, deadline: 5s, expires: 10s, run: {handler: noop}},
          {name: c, schedule: {every: 50s}, deadline: 20s, run: {handler: noop}}]",
    );
    rig.ask(maintenance(true, "")).unwrap();
    rig.submit("a", &[]);
    rig.submit("b", &[]);
    rig.wait(3 * MINUTE);
    rig.ask(maintenance(false, "")).unwrap();
    rig.wait(3 * SECOND);
    rig.work(1, 70 * SECOND);
    assert_eq!(told(&mut rig, "all"), NONE);
}

#[test]
fn a_renamed_job_keeps_its_alert_and_a_deleted_ones_is_resolved() {
    let mut rig = routed(JOBS);
    ["a", "b"].into_iter().for_each(|job| run(&mut rig, job, Ending::Failed));
    let rename = v1::RenameJobRequest { name: "a".into(), new_name: "c".into(), ..<_>::default() };
    rig.ask(Command::RenameJob(rename)).unwrap();
    rig.apply("{name: a, run: {handler: noop}}");
    ["c", "a"].into_iter().for_each(|job| run(&mut rig, job, Ending::Failed));
    rig.ask(delete("b")).unwrap();
    rig.fail_over(SECOND);
    rig.wait(2 * SECOND);
    assert_eq!(
        told(&mut rig, "all"),
        ["+run_failed/a", "+run_failed/b", "+run_failed/a~3", "-run_failed/b"]
    );
    run(&mut rig, "c", Ending::Succeeded);
    rig.wait(62 * SECOND);
    let alert = deliver(&mut rig, "all").unwrap().alert.unwrap();
    assert_eq!((&*alert.id, &*alert.summary), ("default/run_failed/a", "Job c no longer fails"));
}

#[test]
fn the_alert_of_an_http_follow_up_outlasts_the_rename_of_its_job() {
    let follow_up = "{http: {url: 'http://hook.test/'}, retry: {attempts: 1}}";
    let mut rig = routed(&format!("{{name: a, run: {{handler: noop}}, on_success: {follow_up}}}"));
    let follow = |rig: &mut Rig, job, ending| {
        run(rig, job, Ending::Succeeded);
        let grant = rig.claim(1).unwrap();
        rig.end(&grant, ending);
    };
    follow(&mut rig, "a", Ending::Failed);
    let rename = v1::RenameJobRequest { name: "a".into(), new_name: "c".into(), ..<_>::default() };
    rig.ask(Command::RenameJob(rename)).unwrap();
    rig.fail_over(SECOND);
    rig.wait(2 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["+run_failed/a:on_success"]);
    follow(&mut rig, "c", Ending::Succeeded);
    rig.wait(62 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["-run_failed/a:on_success"]);
}

#[test]
fn a_job_that_keeps_failing_is_brought_up_again_and_otherwise_writes_nothing() {
    let mut rig = routed(JOBS);
    run(&mut rig, "a", Ending::Failed);
    let written =
        |rig: &mut Rig| rig.events().iter().filter(|it| matches!(it, Kind::Alert(_))).count();
    let before = written(&mut rig);
    run(&mut rig, "a", Ending::Failed);
    run(&mut rig, "b", Ending::Succeeded);
    assert_eq!(written(&mut rig), before);
    rig.step_clock(12 * HOUR);
    run(&mut rig, "a", Ending::Failed);
    assert_eq!(told(&mut rig, "all"), ["+run_failed/a"; 2]);
}

#[test]
fn a_flood_shares_one_alert_and_a_full_route_is_told_when_it_has_room() {
    let jobs = |to| Vec::from_iter((0..to).map(|it| format!("j{it}")));
    let yaml = String::from_iter(
        jobs(1_005).iter().map(|it| format!("- {{name: {it}, run: {{handler: noop}}}}\n")),
    );
    let mut rig = routed(&yaml);
    jobs(1_005).iter().for_each(|job| run(&mut rig, job, Ending::Failed));
    jobs(1_000).iter().for_each(|job| run(&mut rig, job, Ending::Succeeded));
    rig.step_clock(2 * MINUTE);
    rig.wait(2 * SECOND);
    // 2,002 notices wait, so there is room for 46 more.
    jobs(48).iter().for_each(|job| run(&mut rig, job, Ending::Failed));
    rig.ask(delete("j47")).unwrap();
    rig.wait(2 * SECOND);
    let is_dropped = |it: &&Effect| matches!(it, Effect::Notice(Notice::AlertDropped { .. }));
    assert_eq!(rig.effects.iter().filter(is_dropped).count(), 1);
    let all = told(&mut rig, "all");
    assert_eq!((all.len(), all.iter().filter(|it| it.ends_with("(other)")).count()), (2_048, 2));
    rig.wait(2 * SECOND);
    assert_eq!(told(&mut rig, "all"), ["+run_failed/j46"]);
}

#[test]
fn routes_and_alerts_are_in_a_backup_and_the_targets_own_routes_stay() {
    let mut source = routed(JOBS);
    run(&mut source, "a", Ending::Failed);
    let mut target = Rig::new().and_workers(1, 1);
    set(&mut target, route("own"));
    restore(&mut target, &back_up(&mut source));
    target.wait(2 * SECOND);
    run(&mut target, "a", Ending::Succeeded);
    target.wait(62 * SECOND);
    for name in ["all", "own"] {
        assert_eq!(told(&mut target, name), ["+run_failed/a", "-run_failed/a"]);
    }
}

#[test]
fn a_later_namespace_of_the_same_name_has_no_route() {
    let mut rig = Rig::new();
    let put = || Command::PutNamespace(v1::Namespace { name: "team".into(), ..<_>::default() });
    let routes = |rig: &Rig| rig.node.leader().unwrap().alert_routes("team").len();
    rig.ask(put()).unwrap();
    set(&mut rig, AlertRoute { namespace: "team".into(), ..route("all") });
    assert_eq!(routes(&rig), 1);
    rig.ask(Command::DeleteNamespace(v1::NamespaceRequest { namespace: "team".into() })).unwrap();
    rig.ask(put()).unwrap();
    assert_eq!(routes(&rig), 0);
}

fn master_with_webhook(id: u64) -> Node {
    let me = wire::MasterInfo { id, ..<_>::default() };
    let alerts = AlertConfig { has_webhook: true, ..<_>::default() };
    Node::new(Config { me, alerts, ..<_>::default() }, [id as u8; 32], None)
}

#[test]
fn the_flag_raises_no_format_and_its_alerts_go_on_record_once_something_does() {
    let mut rig = Rig::with("[{name: a, run: {handler: noop}}, {name: b, run: {handler: noop}}]");
    rig.replace_master(master_with_webhook(50));
    rig.send(Input::Elected);
    rig.join(1, 4);
    run(&mut rig, "a", Ending::Failed);
    assert_eq!(told(&mut rig, FLAG_ROUTE), ["+run_failed/a"]);
    run(&mut rig, "b", Ending::Failed);
    assert!(rig.format() == 1 && !rig.events().iter().any(|it| matches!(it, Kind::Alert(_))));

    set(&mut rig, route("all"));
    rig.replace_master(master_with_webhook(51));
    rig.send(Input::Elected);
    rig.wait(2 * SECOND);
    assert_eq!(told(&mut rig, FLAG_ROUTE), ["+run_failed/b"]);
    assert_eq!(told(&mut rig, "all"), ["+run_failed/a", "+run_failed/b"]);
}

#[test]
fn a_route_that_cannot_work_is_refused() {
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    let labels = [("team".into(), "pay".into())].into();
    for (route, cause) in [
        (route("a"), "old must be upgraded first"),
        (route("--alert-webhook"), "name"),
        (
            AlertRoute { secret: "https://a.test/s3cret".into(), ..route("a") },
            "secret: give the name",
        ),
        (AlertRoute { secret: format!("s3cret{:026}", 7), ..route("a") }, "secret: give the name"),
        (AlertRoute { service: 0, ..route("a") }, "service"),
        (AlertRoute { kinds: vec![AlertKind::Test.into()], ..route("a") }, "kinds: expected"),
        (AlertRoute { kinds: vec![AlertKind::Late.into()], labels, ..route("a") }, "never get it"),
        (AlertRoute { severity: "error".into(), ..route("a") }, "only a route to PagerDuty"),
    ] {
        let message = rig.ask(Command::SetAlertRoute(route)).unwrap_err().message;
        assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
    }
    assert_eq!(rig.format(), 1);
}
