use duely_proto::v1::action::Kind;
use duely_proto::v1::{JobSpec, Mode, Overlap};
use duely_spec::{diff, json_schema, parse, to_yaml};

use crate::{job, jobs, refusal, savings};

const SETTLE: &str = "\
name: settle
description: Für 结算
schedule:
  cron: \"0 2 * * *\"
  timezone: Asia/Shanghai
run:
  shell: |
    ./settle.sh
    echo done
params:
  account: \"42\"
timeout: 10m
";

#[test]
fn every_layout_gives_the_same_jobs() {
    let (a, b) = ("{name: a, run: {shell: x}}", "{name: b, run: {shell: x}}");
    let expected = [jobs(a), jobs(b)].concat();
    for text in [
        format!("- {a}\n- {b}"),
        format!("---\n# nothing\n---\n{a}\n---\n---\n[{b}]\n...\n"),
        format!("jobs: [{a}]\n---\n\u{feff}jobs: [{b}]"),
        "defaults: {run: {shell: x}}\njobs: [{name: a}, {name: b}]".into(),
        "x-base: &base {name: z, run: {shell: x}}\njobs: [{<<: *base, name: a}, {name: b, <<: [*base]}]".into(),
        "{\n\t\"$schema\": \"s\",\n\t\"jobs\":[{\"name\":\"a\",\"run\":{\"shell\":\"x\"},\"lock\":null},\n\
         \t\t{\"name\":\t\"b\",\"run\":{\"shell\":\"\\u0078\"}}]\n}".into(),
    ] {
        assert_eq!(jobs(&text), expected, "{text}");
    }
    assert_eq!(job(r#""description": "\ud83d\ude00\/""#).description, "😀/");
    assert_eq!(jobs("# empty\n"), []);
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    for bytes in savings(SETTLE.trim_end()).into_iter().chain(savings(SETTLE)) {
        assert_eq!(to_yaml(&parse("f", &bytes).unwrap().jobs[0]), SETTLE);
    }
    assert_eq!(
        refusal(b"name: a\ndescription: f\xfcr"),
        "jobs.yaml:2:15: this is not UTF-8; save the file as UTF-8"
    );
    assert!(refusal(b"\xff\xfea\x00b").contains("UTF-16 is damaged"));
}

#[test]
fn scalars_keep_their_text_and_words_take_any_case() {
    let job = job(
        "params: {a: 007, b: 1.10, c: yes, d: 1e3, e: ~, f: , 5: 0x1F}, mode: Map-Reduce, overlap: ALLOW",
    );
    assert_eq!(
        job.params.values().collect::<Vec<_>>(),
        ["0x1F", "007", "1.10", "yes", "1e3", "~", ""]
    );
    assert_eq!((job.fanout.unwrap().mode(), job.overlap()), (Mode::MapReduce, Overlap::Allow));
}

#[test]
fn what_is_left_out_stays_unset() {
    let job = job("timeout: null, retry: ");
    assert_eq!(job, JobSpec { name: "a".into(), run: job.run.clone(), ..JobSpec::default() });
}

#[test]
fn a_structured_body_becomes_json() {
    let text = "{name: a, run: {http: {url: 'http://h', method: put, body: {n: 1.10, id: 007, l: [true, '1', ~]}}}}";
    let Some(Kind::Http(http)) = jobs(text).remove(0).run.unwrap().kind else { panic!() };
    assert_eq!(http.body.unwrap(), r#"{"n":1.10,"id":"007","l":[true,"1",null]}"#);
    assert_eq!(http.method, "PUT");
}

#[test]
fn times_with_no_offset_are_in_the_schedules_zone() {
    assert_eq!(
        job(
            "schedule: {every: 1h, start: 2030-01-01 09:00, end: 2030-01-31, timezone: Asia/Tokyo}"
        ),
        job(
            "schedule: {every: 60m, start: 2030-01-01T00:00Z, end: '2030-01-31T14:59:59.999999Z', timezone: Asia/Tokyo}"
        ),
    );
}

#[test]
fn defaults_merge_where_they_apply() {
    let merged = jobs(
        "
defaults:
  schedule: {timezone: Asia/Tokyo}
  run: {env: {A: a, B: b}, http: {headers: {Team: ops, Accept: text/csv}}}
  params: {p: 1, q: 2}
  retry: {attempts: 3, backoff: 5s}
  timeout: 1m
  lock_timeout: 1h
  shards: 4
  on_failure: {job: alert}
jobs:
  - {name: a, schedule: {every: 1h}, run: {shell: x, env: {B: c}}, params: {q: 3}, retry: {attempts: 5}, lock: l, mode: sharded}
  - {name: alert, run: {http: {url: 'http://h', headers: {accept: a/b}}}, timeout: null, params: null, retry: null}
  - {name: c, steps: [{name: s, run: {shell: y}}], params: ~, retry: ~, on_failure: {http: {url: 'http://h'}}}
",
    );
    let expected = jobs(
        "
- {name: a, schedule: {every: 1h, timezone: Asia/Tokyo}, run: {shell: x, env: {A: a, B: c}}, params: {p: 1, q: 3},
   retry: {attempts: 5, backoff: 5s}, timeout: 1m, lock: l, lock_timeout: 1h, mode: sharded, shards: 4, on_failure: {job: alert}}
- {name: alert, run: {http: {url: 'http://h', headers: {Team: ops, accept: a/b}}}}
- {name: c, steps: [{name: s, run: {shell: y, env: {A: a, B: b}}}], timeout: 1m, on_failure: {http: {url: 'http://h'}}}
",
    );
    assert_eq!(merged, expected);
    let text = "{defaults: {schedule: {cron: '@daily'}}, jobs: [{name: a, run: {shell: x}, schedule: {every: 1h}}]}";
    assert_eq!(jobs(text), [job("schedule: {every: 1h}")]);
}

#[test]
fn a_refusal_has_file_line_field_and_cause() {
    assert_eq!(
        refusal(SETTLE.replace("timeout", "timout")),
        "jobs.yaml:12:1: timout: unknown field; did you mean `timeout`?"
    );
    assert_eq!(
        refusal(SETTLE.replace("0 2 *", "0 25 *")),
        "jobs.yaml:4:3: schedule.cron: the hour field `25`: `25` must be a number from 0 to 23"
    );
    for (text, expected) in [
        (SETTLE.replace("Shanghai", "Shangai"), ":5:13: schedule.timezone: unknown time zone"),
        (SETTLE.replace("10m", "10"), ":12:10: timeout: `10` is not a duration"),
        (SETTLE.replace("\"0 2 * * *\"", "*/5 * * * *"), "starts with `*` or `@` in quotes"),
        (SETTLE.replace("  cron", "\tcron"), "not tabs"),
        (
            SETTLE.replace("  cron", "\u{a0}\u{a0}cron").replace("  timezone", "timezone"),
            "no-break space",
        ),
        (format!("```yaml\n{SETTLE}```"), "remove the Markdown fence"),
        (SETTLE.replace("\"42\"", "[4, 2]"), ":11:12: params.account: expected text"),
        (format!("{SETTLE}lock: {{account}}"), ":13:7: lock: expected text (put text that"),
        (format!("{SETTLE}timeout: 1s"), ":13:1: timeout: is given twice, first on line 12"),
        (format!("{SETTLE}retries: 3"), "did you mean `retry: {attempts: ...}`?"),
        (format!("{SETTLE}overlap: alow"), "overlap: unknown value `alow`; did you mean `allow`?"),
        (format!("{SETTLE}concurrency: 0"), "concurrency: `0` must be a whole number from 1"),
        (format!("{SETTLE}lock: ! x"), "starts with `!` in quotes"),
        (
            format!("{SETTLE}---\n{SETTLE}"),
            ":14:1: name: the job `settle` is already defined on line 1",
        ),
        (SETTLE.replace("run:", "run:\n  handler: h"), ":8:3: run.shell: cannot go with `handler`"),
        ("job:\n- name: a".into(), ":1:1: job: unknown field; did you mean `jobs`?"),
        ("jobs:\n  a: {}".into(), ":2:3: jobs: expected a list"),
        ("defaults: {queue: q}\n---\nname: a".into(), "only to the `jobs` of their own document"),
        (
            "defaults:\n  schedule: {timezon: UTC}\njobs: []".into(),
            ":2:14: defaults.schedule.timezon:",
        ),
        (
            "calendars:\n- name: c\n  exclude_dates:\n  - 2030-02-30".into(),
            ":4:5: exclude_dates[0]:",
        ),
        ("0 2 * * * backup".into(), "expected a job"),
    ] {
        assert!(refusal(&text).contains(expected), "{expected}\n{}", refusal(&text));
    }
}

#[test]
fn each_bad_job_is_reported_and_a_bad_default_once() {
    let text = "defaults:\n  queue: a.b\njobs:\n- {name: a, run: {shell: x}}\n- {name: b, run: {shell: x}}\n- {name: c}";
    let errors = parse("f", text.as_bytes()).unwrap_err();
    let places: Vec<_> = errors.iter().map(|error| (error.line, error.field.as_str())).collect();
    assert_eq!(places, [(2, "queue"), (6, "run")]);
    let many = refusal("- {name: a}\n".repeat(500));
    assert_eq!(many.lines().count(), 101);
    assert!(many.ends_with("there are more mistakes; reading stopped after 100"));
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(refusal(vec![b' '; duely_proto::limits::FILE + 1]).contains("limit is 32 MiB"));
    assert!(refusal("- ".repeat(100_000) + "a").contains("nest"));
    assert!(refusal("[".repeat(100_000)).contains("nest"));
    assert!(refusal("&a [*a]").contains("its own anchor"));
    let levels = |item: fn(usize) -> String| {
        (1..40)
            .fold("- &a0 x\n".to_owned(), |text, n| text + &format!("- &a{n} [{}]\n", item(n - 1)))
    };
    assert!(refusal(levels(|n| format!("*a{n},").repeat(9))).contains("aliases expanded"));
    assert!(refusal(levels(|n| format!("*a{n}"))).contains("nest more than 32"));
    let many: String = (0..700).map(|n| format!("- name: j{n}\n")).collect();
    let text = format!(
        "defaults: {{run: {{http: {{url: 'http://h', body: {}}}}}}}\njobs:\n{many}",
        "x".repeat(100_000)
    );
    assert!(refusal(text).contains("the jobs take over 64 MiB"));
}

#[test]
fn a_diff_shows_the_changed_lines() {
    let (old, new) = (job("timeout: 90s"), job("timeout: 2m"));
    let expected = "--- a/a\n+++ b/a\n@@ -1,4 +1,4 @@\n name: a\n run:\n   shell: x\n-timeout: 1m30s\n+timeout: 2m\n";
    assert_eq!(diff(Some(&old), Some(&new)), expected);
    assert_eq!(diff(Some(&old), Some(&old)), "");
    assert!(
        diff(None, Some(&new)).starts_with("--- /dev/null\n+++ b/a\n@@ -0,0 +1,4 @@\n+name: a\n")
    );
}

#[test]
fn the_published_schema_is_current() {
    assert!(
        json_schema() == include_str!("../../../../docs/job.schema.json"),
        "run: cargo run -p duely-spec --example schema > docs/job.schema.json"
    );
}

#[test]
fn the_reference_names_every_field_and_its_examples_are_valid() {
    let pages = [
        include_str!("../../../../docs/jobs.md"),
        include_str!("../../../../docs/dependencies.md"),
        include_str!("../../../../docs/events.md"),
        include_str!("../../../../docs/fan-out.md"),
        include_str!("../../../../docs/migrating.md"),
        include_str!("../../../../docs/steps.md"),
    ];
    let schema: serde_json::Value = serde_json::from_str(&json_schema()).unwrap();
    for record in schema["definitions"].as_object().unwrap().values() {
        for field in record["properties"].as_object().unwrap().keys() {
            let forms = [format!("`{field}`"), format!(".{field}`"), format!("{field}: ")];
            assert!(forms.iter().any(|form| pages[0].contains(form)), "{field}");
        }
    }
    for example in pages.iter().flat_map(|page| page.split("```yaml\n").skip(1)) {
        assert!(!jobs(example.split("```").next().unwrap()).is_empty());
    }
}
