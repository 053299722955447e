//! Importing Kubernetes CronJobs.

use duely_proto::v1::JobSpec;
use duely_spec::cronjob::{Options, import};
use serde_json::{Value, json};

use crate::pods::pod_of;
use crate::{jobs, savings};

const MANIFEST: &str = r#"apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
  namespace: sales
  annotations: {kubernetes.io/description: Nightly}
spec:
  schedule: 30 4 * * MON-FRI
  timeZone: Europe/Oslo
  suspend: true
  jobTemplate:
    spec:
      template:
        metadata: {creationTimestamp: null}
        spec:
          restartPolicy: Never
          containers: [{name: c, image: i, env: [{name: MODE, value: "0644"}]}]
          volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}]
"#;

/// A CronJob with these fields over those of its own `spec`, and of its Job's.
pub fn cronjob(spec: Value, job: Value) -> Value {
    let merged = |mut base: Value, more: Value| {
        base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        base
    };
    let template = json!({"spec": {"containers": [{"name": "c", "image": "i"}]}});
    let job = merged(json!({"template": template}), job);
    let base = json!({"schedule": "0 * * * *", "timeZone": "UTC", "jobTemplate": {"spec": job}});
    json!({"kind": "CronJob", "metadata": {"name": "a"}, "spec": merged(base, spec)})
}

/// The jobs, as an apply would read them, and the warnings.
#[track_caller]
pub fn imported(text: impl ToString) -> (Vec<JobSpec>, Vec<String>) {
    let import = import("k.yaml", text.to_string().as_bytes(), &Options::default()).unwrap();
    (jobs(&import.yaml), import.warnings)
}

#[track_caller]
fn refusal(text: impl ToString) -> String {
    let errors = import("k.yaml", text.to_string().as_bytes(), &Options::default()).unwrap_err();
    Vec::from_iter(errors.iter().map(ToString::to_string)).join("\n")
}

/// Checks these fields of the job, where null is unset, and which fields were warned of.
#[track_caller]
fn gives(spec: Value, job: Value, fields: Value, warned: &[&str]) {
    let (jobs, warnings) = imported(cronjob(spec, job));
    let found = duely_spec::to_json(&jobs[0]);
    for (key, value) in fields.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} in {found}");
    }
    let field = |text: &String| text.split(": ").nth(2)?.rsplit('.').next().map(str::to_owned);
    let mut fields = Vec::from_iter(warnings.iter().filter_map(field));
    fields.sort();
    assert_eq!(fields, warned, "{warnings:#?}");
}

#[test]
fn a_manifest_keeps_its_meaning_with_the_defaults_of_kubernetes() {
    let expected = jobs(
        r#"
name: report
description: Nightly
paused: true
schedule: {cron: 30 4 * * MON-FRI, timezone: Europe/Oslo}
overlap: allow
misfire: once
retry: {attempts: 7, backoff: 10s, max_backoff: 6m}
run:
  pod:
    namespace: sales
    spec:
      containers: [{name: c, image: i, env: [{name: MODE, value: "0644"}]}]
      restartPolicy: Never
      volumes: [{name: v, secret: {secretName: s, defaultMode: 256}}]
"#,
    );
    assert_eq!(imported(MANIFEST), (expected, Vec::new()));
    let clean = import("k", MANIFEST.as_bytes(), &Options::default());
    for saved in savings(MANIFEST) {
        assert_eq!(import("k", &saved, &Options::default()), clean);
    }
}

#[test]
fn lists_and_documents_are_searched_and_other_kinds_passed_over() {
    let named = |name: &str, namespace: &str, kind: Value| {
        let mut it = cronjob(json!({"successfulJobsHistoryLimit": 3, "suspend": false}), json!({}));
        (it["metadata"], it["kind"]) = (json!({"name": name, "namespace": namespace}), kind);
        it
    };
    let list = json!({"kind": "List", "items": [named("a", "x", json!("CronJob"))]});
    let bare = [named("a", "y", Value::Null), named("b", "y", Value::Null)];
    let typed = json!({"apiVersion": "batch/v1beta1", "kind": "CronJobList", "items": bare});
    let others = "{apiVersion: v1, kind: Secret, metadata: {name: s}}\n---\n\
                  {apiVersion: other.example/v1, kind: CronJob, metadata: {name: o}}";
    let (jobs, warnings) = imported(format!("{list}\n---\n---\n{typed}\n---\n{others}"));
    let names = jobs.iter().map(|job| format!("{} in {}", job.name, pod_of(job).namespace));
    assert_eq!(Vec::from_iter(names), ["x.a in x", "y.a in y", "b in y"]);
    assert!(jobs.iter().all(|job| job.paused.is_none()));
    let starts = ["1: x/a: metadata.name", "4: y/a: metadata.name", "6: v1 Secret `s`", "8: other"];
    assert_eq!(warnings.len(), starts.len(), "{warnings:#?}");
    for (warning, start) in warnings.iter().zip(starts) {
        assert!(warning.starts_with(&format!("k.yaml:{start}")), "{warning}");
    }
}

#[test]
fn the_zone_comes_from_the_schedule_the_field_or_the_options() {
    let hourly = |zone: &str| json!({"schedule": {"cron": "@hourly", "timezone": zone}});
    let prefixed = json!({"schedule": "CRON_TZ=Asia/Tokyo @hourly"});
    gives(prefixed, json!({}), hourly("Asia/Tokyo"), &["timeZone"]);
    let prefixed = json!({"schedule": "TZ=Asia/Tokyo  @hourly", "timeZone": null});
    gives(prefixed, json!({}), hourly("Asia/Tokyo"), &[]);
    let none = json!({"timeZone": null});
    gives(none.clone(), json!({}), json!({"schedule": {"cron": "0 * * * *"}}), &["timeZone"]);

    let options = Options { timezone: Some("asia/tokyo".into()), prefix: "k-".into() };
    let import = import("k", cronjob(none, json!({})).to_string().as_bytes(), &options).unwrap();
    let job = jobs(&import.yaml).remove(0);
    assert_eq!((&*job.name, &*job.schedule.unwrap().timezone), ("k-a", "Asia/Tokyo"));
    assert_eq!(import.warnings, [""; 0]);
}

#[test]
fn a_schedule_is_rewritten_only_where_duely_would_read_it_otherwise() {
    for (written, ours) in [
        ("*/5 9-17 * jan,Jul MON-FRI", "*/5 9-17 * jan,Jul MON-FRI"),
        ("0 0 */2 * *", "0 0 */2 * *"),
        ("0 0 */2 * MON", "0 0 1-31/2 * MON"),
        ("0 0 1 * */2", "0 0 1 * 0-6/2"),
        ("0 0 5,* * 1", "0 0 * * 1"),
        ("*/90 ? ? * 1/2", "0 * * * 1-6/2"),
    ] {
        let schedule = json!({"schedule": {"cron": ours, "timezone": "UTC"}});
        gives(json!({"schedule": written}), json!({}), schedule, &[]);
    }
    let every = json!({"schedule": {"every": "1m30s"}});
    gives(json!({"schedule": "@every 1m30.9s"}), json!({}), every, &["schedule"]);
    gives(json!({"schedule": "0 0 31 2 *"}), json!({}), json!({"schedule": null}), &["schedule"]);
}

#[test]
fn a_time_that_the_clocks_skip_or_repeat_gets_a_warning() {
    let warnings = |text: &str| {
        imported(cronjob(json!({"schedule": text, "timeZone": "Europe/Oslo"}), json!({}))).1
    };
    assert!(warnings("30 2 * * *")[0].contains(r#"`spring: "0 30 2 * * *"`"#));
    assert!(!warnings("30 2 1 * SUN")[0].contains("spring"));
    for same in ["30 3 * * *", "*/5 * * * *", "30 2 * * MON", "30 2 * 7 *"] {
        assert_eq!(warnings(same), [""; 0], "{same}");
    }
}

#[test]
fn a_late_instant_starts_as_it_did() {
    let late = |policy: &str, text: &str, deadline: Option<u32>, fields: Value, warned: &[&str]| {
        let spec = json!({"concurrencyPolicy": policy, "schedule": text, "startingDeadlineSeconds": deadline});
        gives(spec, json!({}), fields, warned);
    };
    let queued = |expires: &str| json!({"overlap": "queue", "misfire": "once", "expires": expires});
    late("Forbid", "*/15 * * * *", None, queued("15m"), &[]);
    late("forbid", "@weekly", Some(2_000_000), queued("7d"), &[]);
    late("Forbid", "0 9,17 * * 1-5", Some(200), queued("3m20s"), &[]);
    late("Forbid", "0 1,23 * * *", None, queued("2h"), &["concurrencyPolicy"]);

    let within = |span: &str| json!({"misfire": "skip", "misfire_after": span, "expires": null});
    late("Allow", "@hourly", Some(300), within("5m"), &[]);
    late("Allow", "@hourly", Some(0), within("1s"), &["startingDeadlineSeconds"]);
    late("Allow", "0 9,10 * * *", Some(7200), within("2h"), &["startingDeadlineSeconds"]);
    let latest = json!({"overlap": "replace", "misfire": "once", "misfire_after": null});
    late("Replace", "@hourly", Some(7200), latest, &[]);
}

#[test]
fn a_jobs_limits_become_retries_a_timeout_and_shards() {
    let job = |job: Value, fields: Value, warned: &[&str]| gives(json!({}), job, fields, warned);
    let once = json!({"retry": {"attempts": 1}, "timeout": "10m"});
    job(json!({"backoffLimit": 0, "activeDeadlineSeconds": 600}), once, &[]);
    let thrice = json!({"attempts": 3, "backoff": "10s", "max_backoff": "6m"});
    let limits = json!({"backoffLimit": "2", "activeDeadlineSeconds": 5});
    job(limits, json!({"retry": thrice, "timeout": "5s"}), &["activeDeadlineSeconds"]);
    job(json!({"backoffLimit": i32::MAX}), json!({"timeout": null}), &[]);
    let single = json!({"parallelism": 3, "completions": 1, "manualSelector": false});
    job(single, json!({"mode": null, "concurrency": null}), &[]);
    let shards = |at_once: Value| json!({"mode": "sharded", "shards": 4, "concurrency": at_once});
    job(json!({"completions": 4}), shards(json!(1)), &["backoffLimit", "parallelism"]);
    job(json!({"parallelism": 4}), shards(Value::Null), &["backoffLimit", "parallelism"]);
    let indexed = json!({
        "completions": 4, "parallelism": 4, "completionMode": "Indexed",
        "backoffLimitPerIndex": 2, "backoffLimit": i32::MAX,
    });
    let template = pod_of(&imported(cronjob(json!({}), indexed.clone())).0[0]).template;
    assert!(template.contains(r#"[{"name":"JOB_COMPLETION_INDEX","value":"$(DUELY_SHARD)"}]"#));
    job(indexed, json!({"shards": 4, "retry": thrice}), &["completionMode"]);
    job(json!({"parallelism": 0}), json!({"paused": true}), &["parallelism"]);
    job(json!({"suspend": true}), json!({"paused": true}), &["suspend"]);
}

#[test]
fn what_is_not_kept_gets_a_warning_at_its_line() {
    let spec = json!({"failedJobsHistoryLimit": 5, "backoffLimit": 1});
    let job = json!({"podFailurePolicy": {"rules": []}, "ttlSecondsAfterFinished": 0});
    let warned =
        ["backoffLimit", "failedJobsHistoryLimit", "podFailurePolicy", "ttlSecondsAfterFinished"];
    gives(spec, job, json!({}), &warned);

    let text = MANIFEST.replace("Never", "OnFailure").replace("  suspend", "  suspended");
    let (jobs, warnings) = imported(text.replace("annotations", "labels"));
    assert_eq!(pod_of(&jobs[0]), pod_of(&imported(MANIFEST).0[0]));
    let [labels, unknown, policy] = &warnings[..] else { panic!("{warnings:#?}") };
    assert!(labels.starts_with("k.yaml:6: sales/report: metadata.labels: "), "{labels}");
    assert!(
        unknown.starts_with("k.yaml:10: ") && unknown.ends_with("mean `suspend`?"),
        "{unknown}"
    );
    assert!(policy.starts_with("k.yaml:16: ") && policy.contains("restartPolicy"), "{policy}");
}

#[test]
fn what_kubernetes_would_refuse_is_refused() {
    for (spec, expected) in [
        (json!({"schedule": null}), "a: spec.schedule: is required"),
        (json!({"schedule": "0 0 0 * * *"}), "spec.schedule: expected 5 fields"),
        (json!({"schedule": "@reboot"}), "spec.schedule: expected 5 fields"),
        (json!({"schedule": "0 0 * * 7"}), "the day of the week: `7` must be from 0 to 6"),
        (json!({"schedule": "0 22-2 * * *"}), "the hour: `22-2` runs backwards"),
        (json!({"schedule": "*/0 * * * *"}), "the minute: `*/0` needs a step"),
        (json!({"schedule": "0 0 L * *"}), "the day of the month: `L`"),
        (json!({"timeZone": "Europe/Olso"}), "spec.timeZone: "),
        (json!({"concurrencyPolicy": "Never"}), "spec.concurrencyPolicy: unknown value `Never`"),
        (json!({"startingDeadlineSeconds": -1}), "startingDeadlineSeconds: expected a whole"),
        (json!({"suspend": "maybe"}), "spec.suspend: expected true or false"),
        (json!({"jobTemplate": []}), "spec.jobTemplate: expected a mapping"),
        (json!({"jobTemplate": {"spec": {}}}), "spec.jobTemplate.spec.template: a pod template"),
    ] {
        let found = refusal(cronjob(spec, json!({})));
        assert!(found.contains(expected), "{found}");
    }
    for (text, expected) in [
        (
            MANIFEST.replace("image: i, ", ""),
            ":17:24: sales/report: spec.jobTemplate.spec.template",
        ),
        (MANIFEST.replace("sales", "Sales"), ":5:3: Sales/report: metadata.namespace: "),
        (format!("{MANIFEST}---\n{MANIFEST}"), "the CronJob on line 4 has the same name"),
        (format!("{MANIFEST}---\n[a"), "not valid YAML"),
        ("kind: List\nitems: []".into(), "there is no CronJob"),
        (MANIFEST.replace("CronJob", "Job"), "no CronJob to import; batch/v1 Job `report`"),
        (MANIFEST.replace("kind: ", "kind:\u{a0}"), "2:6: this is a no-break space"),
        (String::new(), "there is no CronJob"),
        ("NAME SCHEDULE\nreport @daily".into(), "it has no `kind`"),
    ] {
        assert!(refusal(&text).contains(expected), "{}", refusal(&text));
    }
}
