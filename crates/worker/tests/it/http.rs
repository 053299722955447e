//! The `http` handler, against loopback servers.

use duely_harness::http::{Response, Server};
use duely_proto::v1::{Http, action};
use duely_proto::wire::{Grant, Phase};
use serde_json::json;

use crate::rig::{Rig, grant, in_phase, mapping};

fn call(http: Http) -> Grant {
    Grant { secrets: vec!["PIN".into()], ..grant(action::Kind::Http(http)) }
}

fn post(url: String) -> Grant {
    call(Http { url, ..Http::default() })
}

fn answer(body: &str) -> Response {
    Response::new(200, body).with_header("Content-Type", "application/json")
}

fn redirect(status: u16, to: &str) -> Response {
    Response::new(status, "").with_header("Location", to)
}

#[test]
fn the_context_goes_in_headers_and_body_and_the_answer_is_the_result() {
    let server = Server::scripted([answer(r#"{"ok": true}"#).with_header("Duely-State", "[2]")]);
    let outcome = Rig::new().run(Grant {
        params: [("note".into(), "é\r\nX-Evil: 1".into())].into(),
        task_key: "a\r\nb".into(),
        input: r#"{"n": 1}"#.into(),
        state: Some("[1]".into()),
        ..post(server.url("/task"))
    });
    assert_eq!((&*outcome.result, outcome.state.as_deref()), (r#"{"ok":true}"#, Some("[2]")));
    let request = &server.requests()[0];
    assert_eq!((&*request.method, request.header("x-evil")), ("POST", None));
    assert_eq!(request.header("idempotency-key"), Some("a%0D%0Ab"));
    assert_eq!(request.header("duely-params"), Some(r#"{"note":"\u00e9\r\nX-Evil: 1"}"#));
    assert_eq!(request.header("duely-token"), None);
    let body = request.json();
    assert_eq!(
        [&body["run_id"], &body["input"]["n"], &body["state"]],
        [&json!("r-1"), &json!(1), &json!([1])]
    );
}

#[test]
fn placeholders_are_filled_as_text_and_secrets_stay_out_of_errors() {
    let server = Server::start(|_, request| Response::new(400, &format!("no {}", request.path)));
    let rig = Rig::new();
    let templated = |header: &str| Grant {
        params: [("id".into(), "../\"x\"\n".into())].into(),
        ..call(Http {
            url: server.url("/o/${param.id}?key=${secret.PIN}"),
            method: "put".into(),
            headers: [("X-Key".into(), header.into())].into(),
            body: Some(r#"{"id": "${param.id}"}"#.into()),
            r#async: false,
        })
    };
    let error = rig.error(templated("${secret.PIN}"));
    assert_eq!(error, "HTTP 400 Bad Request: no /o/..%2F%22x%22%0A?key=***");
    let request = &server.requests()[0];
    assert_eq!((&*request.method, request.header("x-key")), ("PUT", Some("open sesame")));
    assert_eq!(request.json(), json!({"id": "../\"x\"\n"}));

    assert!(
        rig.error(templated("${param.id}")).starts_with("the header \"X-Key\" has a line break")
    );
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn only_passing_trouble_is_retried() {
    let server = Server::start(|_, request| {
        Response::new(request.path[1..].parse().unwrap(), "").with_header("Retry-After", "7")
    });
    let rig = Rig::new();
    for (status, retry) in [(400, false), (404, false), (408, true), (429, true), (503, true)] {
        let outcome = rig.run(post(server.url(&format!("/{status}"))));
        assert_eq!((!outcome.no_retry, outcome.retry_after_us), (retry, 7_000_000), "{status}");
    }
    let closed = rig.run(post(format!("http://127.0.0.1:{}/", duely_harness::free_port())));
    assert!(!closed.no_retry && closed.error.contains("Connection refused"), "{closed:?}");
}

#[test]
fn a_redirect_to_another_origin_leaves_the_credentials_behind() {
    let other = Server::scripted([answer("1")]);
    let there = other.url("/there");
    let first = Server::start(move |_, request| match request.path.as_str() {
        "/a" => redirect(302, "/b"),
        "/loop" => redirect(307, "/loop"),
        _ => redirect(307, &there),
    });
    let rig = Rig::new();
    let headers = [("X-Key".into(), "k".into())].into();
    let job = Http { url: first.url("/a"), headers, r#async: true, ..Http::default() };
    assert_eq!(rig.result(call(job.clone())), "1");
    let (same, far) = (&first.requests()[1], &other.requests()[0]);
    assert_eq!((&*same.method, same.header("x-key")), ("POST", Some("k")));
    assert_eq!((far.header("x-key"), far.header("duely-token")), (None, None));

    let secret = call(Http { body: Some("${secret.PIN}".into()), ..job });
    assert!(rig.error(secret).ends_with("which must not get the body's secrets"));
    assert_eq!(rig.error(post(first.url("/loop"))), "more than 5 redirects");
    assert_eq!(other.requests().len(), 1);
}

#[test]
fn the_lists_hold_for_redirects_and_for_resolved_addresses() {
    let target = Server::scripted([answer("1")]);
    let by_name = |server: &Server| server.url("/").replace("127.0.0.1", "localhost");
    let first = Server::scripted([redirect(307, &target.url("/"))]);

    let rig = Rig::with(|settings| settings.http_allow = vec!["localhost".parse().unwrap()], |w| w);
    let refused = rig.run(post(by_name(&first)));
    assert!(
        refused.no_retry && refused.error.ends_with("127.0.0.1: --http-allow does not list it")
    );
    assert_eq!(first.requests().len(), 1);

    let loopback = ["127.0.0.0/8", "::1"].map(|rule| rule.parse().unwrap());
    let refused = Rig::with(|settings| settings.http_deny = loopback.into(), |w| w)
        .run(post(by_name(&target)));
    assert!(refused.no_retry && refused.error.ends_with("--http-deny lists it"), "{refused:?}");
    assert!(target.requests().is_empty());
}

#[test]
fn a_proxy_is_used_when_asked_for() {
    let (proxy, target) = (Server::scripted([answer("1")]), Server::scripted([answer("2")]));
    let rig = Rig::with(|settings| settings.http_proxy = Some(proxy.url("")), |worker| worker);
    assert_eq!(rig.result(post(target.url("/x"))), "1");
    assert_eq!(proxy.requests()[0].path, target.url("/x"));
}

#[test]
fn a_service_can_split_map_and_reduce() {
    let server = Server::start(|_, request| match request.header("duely-phase") {
        Some("split") => answer(r#"[{"a": 1}, 2]"#),
        _ => answer(&request.json()["input"].to_string()),
    });
    let rig = Rig::new();
    rig.leader.script().items = vec!["5".into(), "6".into()];
    rig.leader.script().outcomes = b"{\"item\":5}\n{\"item\":6}\n".into();
    assert_eq!(rig.run(in_phase(Phase::Split, post(server.url("/")))).items, 2);
    assert_eq!(rig.items(1)[0].items, [r#"{"a":1}"#, "2"]);
    assert_eq!(rig.result(mapping(0, 2, post(server.url("/")))), "[5,6]");
    let reduce = in_phase(Phase::Reduce, post(server.url("/")));
    assert_eq!(rig.result(reduce), r#"[{"item":5},{"item":6}]"#);
}

#[test]
fn a_follow_up_sends_the_outcome_as_its_body() {
    let server = Server::scripted([Response::new(200, "thanks")]);
    let outcome = r#"{"state":"failed"}"#;
    let follow_up = Grant { follow_up: true, input: outcome.into(), ..post(server.url("/")) };
    assert_eq!(
        (Rig::new().result(follow_up), &*server.requests()[0].body),
        (String::new(), outcome)
    );
}

#[test]
fn a_redirect_may_be_raw_utf8_and_keeps_the_urls_credentials_within_the_origin() {
    let other = Server::scripted([answer("1")]);
    let there = other.url("/there");
    let first = Server::start(move |_, request| match request.path.as_str() {
        "/a" => redirect(307, &format!("http://{}/café?q=结", request.header("host").unwrap())),
        _ => redirect(307, &there),
    });
    let url = first.url("/a").replace("://", "://ann:p%40ss@");
    assert_eq!(Rig::new().result(post(url)), "1");
    let same = &first.requests()[1];
    assert_eq!(same.path, "/caf%C3%A9?q=%E7%BB%93");
    assert_eq!(same.header("authorization"), Some("Basic YW5uOnBAc3M="));
    assert_eq!(other.requests()[0].header("authorization"), None);
}

#[test]
fn an_empty_body_has_a_length() {
    let server = Server::scripted([answer("1")]);
    let job = Http { url: server.url("/"), body: Some(String::new()), ..Http::default() };
    Rig::new().result(call(job));
    assert_eq!(server.requests()[0].header("content-length"), Some("0"));
}

#[test]
fn a_result_over_the_limit_is_named_and_never_retried() {
    let server = Server::start(|_, request| {
        answer(&format!("[1, \"{}\"]", "x".repeat(request.path[1..].parse().unwrap())))
    });
    let rig = Rig::new();
    rig.leader.script().items = vec!["5".into(), "6".into()];
    for size in ["/8388608", "/9000000"] {
        let batch = rig.run(mapping(0, 2, post(server.url(size))));
        assert!(batch.no_retry && batch.error.ends_with("over the limit of 8 MiB"), "{batch:?}");
    }
    let run = rig.start(post(server.url("/8388608")));
    assert_eq!(rig.outcome(run).error, "");
    assert!(rig.log(run).contains("no result is kept, because the response is over the limit"));
}
