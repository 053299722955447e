//! Alert routes, to mocks of each service on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, Node, PATIENCE, eventually};
use serde_json::{Value, json};

const KEY: &str = "s3cret0123456789abcdef0123456789";
const JOBS: &str = "- {name: settle, labels: {team: pay}, run: {shell: test -e open}}
- {name: mail, run: {shell: test -e open}}";

fn master(cluster: &Cluster, name: &str) -> Node {
    let secrets = cluster.dir().join("secrets").display().to_string();
    let flags = ["--webhook-secrets", &secrets, "--public-url", "https://jobs.test/"];
    cluster.master(name, &[&flags[..], &["--alert-resolve-after", "0"]].concat())
}

fn set_route(cluster: &Cluster, name: &str, secret: &str, flags: &str) {
    cluster.write(&format!("secrets/default/{name}"), secret);
    let command = ["alert", "route", "set", name].into_iter().chain(flags.split(' '));
    cluster.duely(&Vec::from_iter(command)).ok();
}

fn bodies(server: &Server, count: usize) -> Vec<Value> {
    server.wait_requests(count).iter().map(|request| request.json()).collect()
}

fn wait_until_delivered(cluster: &Cluster) {
    eventually("no undelivered notice", PATIENCE, || {
        cluster.try_json(&["alerts"]).is_ok_and(|it| it["undelivered_total"] == 0)
    });
}

#[test]
fn each_service_gets_its_own_format_and_no_route_waits_for_another() {
    let began = Instant::now();
    let times = Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = times.clone();
    let slack = Server::start(move |number, _| {
        seen.lock().unwrap().push(began.elapsed());
        match number {
            0 => Response::new(429, "").with_header("Retry-After", "3"),
            _ => Response::new(200, "ok"),
        }
    });
    let pagerduty = Server::scripted([Response::new(202, r#"{"status":"success"}"#)]);
    let elsewhere = Server::scripted([Response::new(200, "")]);
    let moved =
        Server::scripted([Response::new(307, "").with_header("Location", &elsewhere.url("/"))]);
    let cluster = Cluster::new();
    let master = master(&cluster, "m1");
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply(JOBS);
    let file = format!("\u{feff}{KEY}\r\n\r\n{}\r\n", pagerduty.url("/v2/enqueue"));
    set_route(&cluster, "pager", &file, "--to PagerDuty --label team=pay --severity critical");
    set_route(
        &cluster,
        "chat",
        &slack.url("/s3cret"),
        "--to slack --kind run_failed --label team=pay",
    );
    set_route(&cluster, "broken", &moved.url("/s3cret"), "--to webhook --kind run_failed");

    cluster.wait_state(&cluster.run("mail", &[]), "failed");
    let bank = Server::scripted([Response::new(400, "<!channel> & *all*"), Response::new(200, "")]);
    let url = bank.url("/");
    cluster.apply(&format!(
        "{{name: settle, labels: {{team: pay}}, run: {{http: {{url: '{url}'}}}}}}"
    ));
    let run = cluster.run("settle", &[]);
    let link = format!("https://jobs.test/#/runs/{run}?ns=default");
    let trigger = &bodies(&pagerduty, 1)[0];
    let dedup_key = format!("{}/default/run_failed/settle", cluster.name());
    assert_eq!(
        (&trigger["event_action"], &trigger["dedup_key"]),
        (&json!("trigger"), &json!(dedup_key))
    );
    assert_eq!(
        (&trigger["routing_key"], &trigger["links"][0]["href"]),
        (&json!(KEY), &json!(link))
    );
    let payload = &trigger["payload"];
    assert_eq!(
        (&payload["severity"], &payload["source"]),
        (&json!("critical"), &json!(cluster.name()))
    );
    assert!(payload["summary"].as_str().unwrap().contains("<!channel>"), "{payload}");

    let message = &bodies(&slack, 2)[1];
    let times = times.lock().unwrap().clone();
    assert!(times[1] - times[0] >= Duration::from_secs(3), "{times:?}");
    assert!(!message.to_string().contains("<!"), "{message}");
    let [text, context] = [0, 1].map(|block| &message["blocks"][block]);
    assert_eq!(text["text"]["type"], "plain_text");
    assert!(
        text["text"]["text"].as_str().unwrap().contains("&lt;!channel&gt; &amp; *all*"),
        "{text}"
    );
    assert_eq!(context["elements"][0]["text"], format!("<{link}|Run {run} in Duely>"));

    cluster.run("settle", &[]);
    let resolve = json!({"routing_key": KEY, "event_action": "resolve", "dedup_key": dedup_key});
    assert_eq!(bodies(&pagerduty, 2)[1], resolve);
    assert!(bodies(&slack, 3)[2]["text"].as_str().unwrap().starts_with("[resolved]"));

    let status = cluster.duely(&["status"]).stdout;
    assert!(
        status.contains("route broken: it answered 307") && status.contains("3 notices"),
        "{status}"
    );
    assert_eq!(master.metric("duely_alert_routes_failing"), Some(1.0));
    assert_eq!(master.metric("duely_alerts_firing"), Some(1.0));
    assert!(cluster.duely(&["alert", "route", "test", "broken"]).fails(1).contains("307"));
    assert!(elsewhere.requests().is_empty(), "a redirect was followed");
    cluster.duely(&["alert", "route", "test", "pager"]).ok();
    assert_eq!(bodies(&pagerduty, 4)[2]["payload"]["severity"], "info");

    let lists: [&[&str]; 3] = [&["alerts"], &["alert", "route", "list"], &["audit"]];
    let shown = lists.map(|list| cluster.duely(list).ok() + &cluster.duely_json(list).to_string());
    assert!(shown[0].contains("mail") && shown[2].contains("alert_route.test"), "{shown:?}");
    assert!(shown.into_iter().chain([status, master.log()]).all(|text| !text.contains("s3cret")));

    // The file is read at each try, so mending it is enough.
    cluster.write("secrets/default/broken", elsewhere.url("/"));
    let told =
        bodies(&elsewhere, 3).into_iter().map(|it| format!("{} {}", it["status"], it["job"]));
    assert_eq!(
        Vec::from_iter(told).join(" ").replace('"', ""),
        "firing mail firing settle resolved settle"
    );
}

#[test]
fn leaders_die_while_a_route_refuses_and_before_the_recovery() {
    let is_up = Arc::new(AtomicBool::new(false));
    let taken = Arc::new(std::sync::Mutex::new(Vec::new()));
    let (accepts, list) = (is_up.clone(), taken.clone());
    let server = Server::start(move |_, request| {
        if !accepts.load(SeqCst) {
            return Response::new(503, "");
        }
        list.lock().unwrap().push(request.json());
        Response::new(200, "")
    });
    let cluster = Cluster::new();
    for name in ["m1", "m2", "m3"] {
        master(&cluster, name).wait_ready();
    }
    cluster.worker("w1", &["--allow-shell"]);
    cluster.apply(JOBS);
    set_route(&cluster, "hook", &server.url("/"), "--to webhook --kind run_failed");
    let run = cluster.run("settle", &[]);
    let refused = server.wait_requests(1).remove(0);
    assert_eq!(refused.header("idempotency-key"), refused.json()["notice"].as_str());

    cluster.leader().kill9();
    is_up.store(true, SeqCst);
    wait_until_delivered(&cluster);
    assert_eq!(*taken.lock().unwrap(), [refused.json()]);
    assert_eq!(refused.json()["url"], format!("https://jobs.test/#/runs/{run}?ns=default"));

    cluster.leader().kill9();
    cluster.leader();
    cluster.wait_state(&cluster.run("settle", &[]), "failed");
    cluster.write("open", "");
    cluster.run("settle", &[]);
    eventually("the recovery", PATIENCE, || taken.lock().unwrap().len() >= 2);
    wait_until_delivered(&cluster);
    let told = Vec::from_iter(taken.lock().unwrap().iter().map(|it| it["status"].clone()));
    assert_eq!(told, ["firing", "resolved"]);
}

#[test]
fn a_route_whose_secret_is_missing_says_so_before_anything_fires() {
    let cluster = Cluster::new();
    master(&cluster, "m1");
    let set = cluster.duely(&["alert", "route", "set", "chat", "--to", "slack"]);
    let cause = "default/chat in the leader's --webhook-secrets cannot be read";
    assert!(set.stderr.contains(cause), "{}", set.stderr);
    assert!(cluster.duely(&["status"]).stdout.contains(cause));
    cluster.duely(&["alert", "route", "delete", "chat"]).ok();
    assert!(cluster.duely(&["alerts"]).stderr.contains("no route"));
    assert!(cluster.duely(&["alert", "route", "test", "chat"]).fails(1).contains("no alert route"));
}
