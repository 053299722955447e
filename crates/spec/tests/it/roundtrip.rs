//! Whatever is exported reads back the same, and no damage to a file makes the reader panic.

use duely_proto::time::duration;
use duely_proto::v1::{Action, Approval, Exec, FollowUp, Http, JobSpec, JobTrigger, Step};
use duely_proto::v1::{action, follow_up, job_trigger};
use duely_spec::{JobFile, export, parse, to_json, to_yaml};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::seeded;

const EVERY_FIELD: &str = r#"
calendars:
  - {name: workdays, exclude_weekdays: [sat, sun], exclude_dates: 2030-12-25, include_dates: [2030-12-28]}
jobs:
  - name: "007"
    description: "Yes: # all of it"
    schedule: {quartz: "0 0 2 ? * 2-6", timezone: Europe/Oslo, start: 2030-01-01, end: 2030-12-31, jitter: 30s, calendar: workdays}
    run: {exec: [./run, "a b", "", 1.10], env: {A: "no"}, workdir: /srv}
    params: {account: 42}
    required_params: [account]
    secrets: [KEY]
    queue: q
    lane: fast
    mode: map_reduce
    map: {batch: 1, max_failed: 3}
    placement: {hash: "{item.id}"}
    timeout: 1h
    stall_timeout: 1m
    expires: 2d
    retry: {attempts: 3, backoff: 0s, max_backoff: 1500ms, lost: 0}
    overlap: replace
    misfire: all
    misfire_after: 5m
    lock: "a/{account}"
    lock_timeout: 1m
    concurrency: 4
    per_worker: 2
    rate: 5/10s
    limit: l
    priority: -3
    on_success: {job: b}
    on_failure: {http: {url: "https://example.com/?a=b#c", body: ""}, retry: {}, queue: alerts}
    on_finish: {http: {url: "http://[::1]", method: GET, headers: {A: b}, async: true}}
    lost_after: 1m
    memory: 1234567
  - {name: b, schedule: {at: "2030-01-01T00:00:00.25Z"}, run: {handler: h}, stateful: true, rate: 1/s}
  - {name: d, paused: false, schedule: {spring: "0 0 0 1-7 * MON"}, run: {handler: h}}
  - name: c
    paused: true
    schedule: {after_last: 1m}
    params: {day: mon}
    placement: {labels: {gpu: "true"}}
    steps:
      - {name: s, run: {shell: x}, mode: sharded, shards: auto, placement: any, queue: q}
      - {name: t, run: {shell: y}, after: s, mode: sharded, shards: 3, timeout: 1s, retry: {lost: 1}, placement: {worker: w}}
      - {name: u, run: {shell: z}, stall_timeout: 5s, lock: "u/{day}", limit: db, mode: single}
      - {name: v, sleep: 1h30m, after: u}
      - {name: w, wait_for: "no", timeout: 2d}
      - {name: x, approval: {}}
      - {name: z, approval: {count: 2, role: admin, not_submitter: true, description: "Ship: yes?"}, timeout: 1h}
      - {name: undo, run: {shell: x}, after: [u], when: failed, if: "steps.u == null && params.day != 'sun'"}
      - {name: rest, sleep: 1s, after: [v], when: always, if: true}
  - name: e
    schedules: [{cron: "0 6 * * *", params: {region: eu}}, {every: 1h, params: {region: "007"}}]
    trigger:
      webhook: {scheme: github, secret: HOOK}
      if: "!has(event.draft) || event.n > 1"
      params: {region: "event.zone + ': #1'"}
      debounce: {key: "{region}", quiet: 30s, max: 5m}
    needs: [b, {job: c, same: hour}, {job: d, same: "{region}"}]
    needs_timeout: 6h
    run: {handler: h}
    deadline: 2h
    concurrency: {limit: 2, key: "{region}"}
    rate: {limit: 5/m, key: "r/{region}"}
    fair: "{region}"
    on_success: [{job: b}, {job: c}, {http: {url: "http://h"}}]
    on_late: [{job: b}]
  - {name: f, run: {handler: h}, trigger: {kafka: {topic: a.b}, batch: {size: 10, wait: 1s}}}
  - {name: g, run: {handler: h}, trigger: {event: order.paid, params: {n: 1}}}
  - {name: h, run: {handler: h}, trigger: {job: "007"}}
"#;

/// Text that is made of what YAML gives a meaning to.
pub fn text() -> impl Strategy<Value = String> {
    let piece = prop::sample::select(vec![
        "a", "a", "b c", " ", "\n", "\n", "\r", "\t", ": ", ":", " #", "#", "-", "---", "...", "'",
        "\"", "\\", "{", "]", ",", "|", ">", "*", "&", "!", "%", "?", "~", "null", "yes", "007",
        "1e3", "<<", "é", "😀", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "\u{1a}", "\u{7f}",
    ]);
    vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

#[test]
fn every_field_survives_an_export() {
    let file = parse("f", EVERY_FIELD.as_bytes()).unwrap();
    let json: serde_json::Value = file.jobs.iter().map(to_json).collect();
    assert_eq!(parse("f", json.to_string().as_bytes()).unwrap().jobs, file.jobs);
    assert_eq!(parse("f", export(&file).as_bytes()), Ok(file));
    assert_eq!(parse("f", export(&JobFile::default()).as_bytes()), Ok(JobFile::default()));
}

#[test]
fn text_that_yaml_1_1_would_misread_is_quoted() {
    let misread = "y No on OFF ~ 007 0x1F 0b101 1_000 1:30 1:30.5 .5 .inf 2030-12-25 = << ?a a?b";
    for text in misread.split(' ') {
        let kind = Some(action::Kind::Exec(Exec { argv: vec![text.into()] }));
        let run = Some(Action { kind, ..Action::default() });
        let yaml = to_yaml(&JobSpec { run, ..JobSpec::default() }).replace('\'', "\"");
        assert_eq!(yaml, format!("run:\n  exec: [\"{text}\"]\n"));
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn any_text_survives_an_export(
        description in text(),
        params in btree_map(prop::sample::select(vec!["a", "no", "1", "-", "é.x"]).prop_map(String::from), text(), 0..3),
        arguments in vec(text(), 0..12),
        body in prop::option::of(text()),
    ) {
        let kind = match body {
            None => action::Kind::Exec(Exec { argv: [vec!["x".into()], arguments].concat() }),
            body => action::Kind::Http(Http { url: "http://h".into(), body, ..Http::default() }),
        };
        let run = Some(Action { kind: Some(kind), ..Action::default() });
        let job = JobSpec { name: "a".into(), description, params, run, ..JobSpec::default() };
        let file = JobFile { jobs: vec![job.clone()], calendars: Vec::new() };
        prop_assert_eq!(parse("f", to_yaml(&job).as_bytes()), Ok(file.clone()));
        prop_assert_eq!(parse("f", export(&file).as_bytes()), Ok(file));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_wait_survives_an_export(
        micros in 0..400 * 86_400_000_000i64,
        signal in text(),
        count in 0..=100u32,
        role in prop::sample::select(vec!["", "operator", "admin"]),
        not_submitter in any::<bool>(),
        description in text(),
    ) {
        let named = |name: &str| Step { name: name.into(), ..Step::default() };
        let approval = Approval { count, role: role.into(), not_submitter, description };
        let wait_for = Some(signal.replace(char::is_control, "")).filter(|name| !name.is_empty());
        let steps = vec![
            Step { sleep: Some(duration(micros)), ..named("s") },
            Step { wait_for: wait_for.unwrap_or("x".into()), ..named("t") },
            Step { approval: Some(approval), ..named("u") },
        ];
        let job = JobSpec { name: "a".into(), steps, ..JobSpec::default() };
        let file = JobFile { jobs: vec![job], calendars: Vec::new() };
        prop_assert_eq!(parse("f", export(&file).as_bytes()), Ok(file));
    }

    #[test]
    fn any_list_key_and_expression_survives_an_export(
        jobs in vec(prop::sample::select(vec!["b", "no", "007"]), 0..4),
        key in text(),
        literal in text(),
    ) {
        let follow_up = |job: &&str| {
            FollowUp { kind: Some(follow_up::Kind::Job(job.to_string())), ..FollowUp::default() }
        };
        let all: Vec<FollowUp> = jobs.iter().map(follow_up).collect();
        let key = key.replace(|c: char| c.is_control() || c == '{' || c == '}', "");
        let literal = literal.replace(['"', '\\'], "");
        let trigger = JobTrigger {
            source: Some(job_trigger::Source::Event("e".into())),
            condition: format!("event == \"\"\"{literal}\"\"\""),
            ..JobTrigger::default()
        };
        let job = JobSpec {
            trigger: Some(Box::new(trigger)),
            on_finish: all.first().cloned().map(Box::new),
            more_on_finish: all.iter().skip(1).cloned().collect(),
            on_late: all,
            concurrency_key: key.clone(),
            fair: key,
            ..crate::job("concurrency: 2, deadline: 1h")
        };
        let file = JobFile { jobs: vec![job], calendars: Vec::new() };
        prop_assert_eq!(parse("f", export(&file).as_bytes()), Ok(file));
    }

    #[test]
    fn a_damaged_file_is_refused_at_a_line_or_still_round_trips(
        edits in vec((0..EVERY_FIELD.len() - 10, 0..10usize, text()), 1..3),
    ) {
        let mut bytes = EVERY_FIELD.as_bytes().to_vec();
        for (at, length, text) in edits {
            bytes.splice(at..(at + length).min(bytes.len()), text.bytes());
        }
        match parse("f", &bytes) {
            Ok(file) => prop_assert_eq!(parse("f", export(&file).as_bytes()), Ok(file)),
            Err(errors) => {
                let lines = 1..=EVERY_FIELD.lines().count() as u32 + 20;
                prop_assert!(errors.iter().all(|error| lines.contains(&error.line)));
            }
        }
    }
}
