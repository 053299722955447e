use std::collections::BTreeMap;

use duely_proto::time::{Duration, Timestamp};
use duely_proto::v1::{Fanout, JobSpec, Placement, Rate, Schedule, schedule};
use duely_spec::{template, validate, validate_name};

use crate::{job, jobs, refusal};

#[test]
fn a_broken_rule_names_its_field() {
    for (fields, expected) in [
        ("schedule: {}", "schedule: needs one of"),
        ("schedule: {cron: '0 0 31 6 *'}", "schedule.cron: the expression never fires"),
        ("schedule: {every: 1ms}", "schedule.every: must be at least 10ms"),
        ("schedule: {every: 1h, start: 2031-01-01, end: 2030-01-01}", "schedule.end: is before"),
        ("schedule: {at: 2030-01-01, start: 2031-01-01}", "schedule.start: the schedule never"),
        ("schedule: {every: 1h}, lock: '{p}'", "lock: a schedule gives no parameters, so `p`"),
        ("schedule: {every: 1h}, required_params: [p]", "required_params[0]: a schedule gives"),
        ("limit: '{item.x}'", "limit: `{item.x}` needs `mode: map`"),
        ("lock: '{item}', mode: map, map: {batch: 2}", "needs a `map.batch` of 1"),
        ("lock: 'a{b'", "lock: a brace has no partner"),
        ("lock_timeout: 1s", "lock_timeout: needs `lock`"),
        ("shards: auto", "shards: needs `mode: sharded`"),
        ("mode: sharded, shards: 10001", "from 1 to 10000"),
        ("map: {batch: 5}", "map: needs `mode: map`"),
        ("mode: broadcast, placement: {hash: k}", "placement.hash: picks one worker"),
        ("mode: broadcast, stateful: true", "stateful: one task keeps the state"),
        ("timeout: 0s", "timeout: must be more than zero"),
        ("lost_after: 1s", "lost_after: must be at least 2s"),
        ("memory: 512", "memory: must be at least 1MiB"),
        ("rate: 0/s", "rate: must allow"),
        ("retry: {backoff: 1h, max_backoff: 1m}", "retry.max_backoff: is less than"),
        ("secrets: [A, A]", "secrets[1]: `A` is listed twice"),
        ("secrets: ['../key']", "secrets[0]: `../key` is not a valid name"),
        ("on_finish: {job: a}", "on_finish.job: a job that follows itself"),
        ("on_finish: {job: b, queue: q}", "on_finish.queue: the job `b` has its own"),
        ("on_finish: {http: {url: 'http://h'}, queue: a.b}", "on_finish.queue: `a.b` is not"),
        ("on_failure: {http: {url: 'ftp://h'}}", "on_failure.http.url: must start with"),
        ("steps: [{name: s, run: {shell: y}}]", "steps: a job has `run` or `steps`"),
    ] {
        let found = refusal(format!("{{name: a, run: {{shell: x}}, {fields}}}"));
        assert!(found.contains(expected), "{fields}: {found}");
    }
    for (run, expected) in [
        ("shell: ' '", "run.shell: the command is empty"),
        ("exec: []", "run.exec: the first element"),
        (r#"exec: [a, "\0"]"#, "run.exec[1]: must not hold a NUL"),
        ("handler: h, env: {A: b}", "run.env: only `shell`, `exec` and `pod`"),
        ("shell: x, env: {A=B: c}", "run.env.A=B: a variable's name"),
        ("shell: x, env: {DUELY_JOB: c}", "the worker sets this variable"),
        ("http: {url: 'http:///x'}", "run.http.url: has no host"),
        ("http: {url: 'http://h:99999'}", "the port must be"),
        ("http: {url: 'http://h', headers: {a b: c}}", "is not a header's name"),
        (r#"http: {url: 'http://h', headers: {A: "b\r\nC: d"}}"#, "headers.A: must not hold"),
    ] {
        let found = refusal(format!("{{name: a, run: {{{run}}}}}"));
        assert!(found.contains(expected), "{run}: {found}");
    }
}

#[test]
fn a_secret_can_be_a_whole_url() {
    let spec = job("secrets: [HOOK], on_failure: {http: {url: '${secret.HOOK}'}}");
    assert!(validate(&spec).is_ok());
}

#[test]
fn steps_form_a_graph_with_no_cycle() {
    let pipeline = |afters: [&str; 4]| {
        let steps = ["report", "extract", "clean", "load"].iter().zip(afters);
        let steps = steps.map(|(name, after)| {
            format!("- {{name: {name}, run: {{shell: x}}, after: [{after}]}}\n")
        });
        format!("name: etl\nsteps:\n{}", steps.collect::<String>())
    };
    assert_eq!(jobs(&pipeline(["load, clean", "", "extract", "extract"]))[0].steps.len(), 4);
    assert_eq!(
        refusal(pipeline(["load", "load", "extract", "clean"])),
        "jobs.yaml:6:33: steps[3].after: the steps wait for each other in a cycle: \
         load -> clean -> extract -> load"
    );
    assert!(refusal(pipeline(["report", "", "", ""])).ends_with("cycle: report -> report"));
    assert!(refusal(pipeline(["", "", "extarct", ""])).ends_with("did you mean `extract`?"));
}

#[test]
fn what_only_raw_protobuf_can_say_is_refused() {
    type Damage = fn(&mut JobSpec);
    const FAR: Timestamp = Timestamp { seconds: i64::MAX, nanos: 0 };
    let cases: [(Damage, &str); 9] = [
        (|job| job.overlap = 9, "overlap"),
        (|job| job.fanout = Some(Fanout { mode: -1, ..Fanout::default() }), "mode"),
        (|job| job.timeout = Some(Duration { seconds: i64::MAX, nanos: 0 }), "timeout"),
        (|job| job.expires = Some(Duration { seconds: 5, nanos: -1 }), "expires"),
        (|job| job.rate = Some(Rate { count: 1, per: Some(Duration::default()) }), "rate"),
        (|job| job.params = (0..257).map(|n| (n.to_string(), String::new())).collect(), "params"),
        (|job| job.secrets = vec!["x".repeat(300_000)], ""),
        (
            |job| {
                job.schedule =
                    Some(Schedule { kind: Some(schedule::Kind::At(FAR)), ..Schedule::default() })
            },
            "schedule.at",
        ),
        (
            |job| {
                job.placement = Some(Box::new(Placement {
                    hash: "h".into(),
                    worker: "w".into(),
                    ..Placement::default()
                }))
            },
            "placement",
        ),
    ];
    for (damage, field) in cases {
        let mut job = job("");
        damage(&mut job);
        assert_eq!(validate(&job).unwrap_err().field, field);
    }
}

#[test]
fn names_that_go_into_topics_have_no_dots() {
    assert_eq!(validate_name("queue", "Video_hd-2"), Ok(()));
    for name in ["", "a.b", "-a", "a b", "é", &"a".repeat(64)] {
        assert_eq!(validate_name("queue", name).unwrap_err().field, "queue");
    }
}

#[test]
fn templates_fill_in_or_name_what_is_missing() {
    let params = BTreeMap::from([("line".to_owned(), "{hd}".to_owned())]);
    let raw = |json| Some(serde_json::from_str(json).unwrap());
    let item = raw(r#"{"a": {"b": 7, "c": ["x"]}, "id": 123456789012345678901.10}"#);
    let render = |text| template::render(text, &params, item);
    assert_eq!(render("{item.id}").unwrap(), "123456789012345678901.10");
    assert!(template::can_give("é/{a}-{item.b}", "é/x-y-z") && template::can_give("a", "a"));
    assert!(!template::can_give("é/{a}-x", "é/x-y") && !template::can_give("a", "ab"));
    assert_eq!(render("{{é}}/{line}/{item.a.b}/{item.a.c.0}").unwrap(), "{é}/{hd}/7/x");
    assert_eq!(template::render("{item}", &params, raw(r#""s""#)).unwrap(), "s");
    assert_eq!(render("{other}").unwrap_err(), "the parameter `other` is missing");
    assert_eq!(render("{item.a.z}").unwrap_err(), "`item.a.z` is missing or null");
    assert!(template::render("{item}", &params, None).unwrap_err().contains("needs a map item"));
    assert!(template::uses_item("a/{item.b}") && !template::uses_item("{{item}}/{items}"));
}

#[test]
fn an_items_numbers_keep_their_digits_in_a_key() {
    let item = r#"{"v": 1.10, "ids": [123456789012345678901], "o": {"a b": "\\\" ", "n": 1e3}}"#;
    let item = serde_json::from_str(item).unwrap();
    let key = template::render("{item.v}/{item.ids.0}/{item.o}", &BTreeMap::new(), Some(item));
    assert_eq!(key.unwrap(), r#"1.10/123456789012345678901/{"a b":"\\\" ","n":1e3}"#);
}
