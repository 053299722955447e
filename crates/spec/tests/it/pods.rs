//! `run: {pod: ...}` in a job file.

use duely_proto::v1::{Action, JobSpec, Pod, action};
use duely_spec::{export, parse, to_json, validate, warnings};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{jobs, refusal, seeded};

const CONTAINERS: &str = "containers: [{name: c, image: i}]";

pub fn pod_of(job: &JobSpec) -> Pod {
    match job.run.as_ref().and_then(|run| run.kind.clone()) {
        Some(action::Kind::Pod(pod)) => *pod,
        other => panic!("{other:?} is no pod"),
    }
}

fn file(pod: &str) -> String {
    format!("{{name: a, run: {{pod: {pod}}}}}")
}

/// Reads a pod, and checks that its export reads the same, as YAML and as JSON.
#[track_caller]
fn pod(pod: &str) -> Pod {
    let read = parse("f", file(pod).as_bytes()).unwrap();
    assert_eq!(jobs(&export(&read)), read.jobs, "{}", export(&read));
    assert_eq!(jobs(&to_json(&read.jobs[0]).to_string()), read.jobs);
    pod_of(&read.jobs[0])
}

#[test]
fn an_image_keeps_its_text_as_written() {
    let read = pod(
        "{image: 'r.example/a:3', command: [./a], args: [007, yes, ''], namespace: n-1, \
         service_account: a.b, resources: {requests: {memory: 1Gi, cpu: 0.5}, limits: {cpu: '2'}}}",
    );
    let expected = Pod {
        image: "r.example/a:3".into(),
        command: vec!["./a".into()],
        args: ["007", "yes", ""].map(String::from).into(),
        resources: r#"{"limits":{"cpu":"2"},"requests":{"cpu":0.5,"memory":"1Gi"}}"#.into(),
        service_account: "a.b".into(),
        namespace: "n-1".into(),
        template: String::new(),
    };
    assert_eq!(read, expected);
}

#[test]
fn a_template_has_one_text_however_it_is_written() {
    let expected = r#"{"metadata":{"name":"m"},"spec":{"containers":[{"image":"i","name":"c"}]}}"#;
    for written in [
        format!("{{template: {expected}}}"),
        format!("{{template: {{spec: {{{CONTAINERS}}}, metadata: {{name: m}}}}}}"),
        format!("{{spec: {{{CONTAINERS}}}, namespace: n, metadata: {{name: m}}}}"),
    ] {
        assert_eq!(pod(&written).template, expected);
    }
}

#[test]
fn a_template_has_the_types_that_kubectl_gives_it() {
    let plain =
        "0644 0o17 0x1F 0b11 -1_000 +5 08 1e3 2.0 .5 yes Off n ~ 1Gi 1.2.3 1:30 2030-01-01 0x -x";
    let expected = json!([
        420,
        15,
        31,
        3,
        -1000,
        5,
        8,
        1000,
        2,
        0.5,
        true,
        false,
        false,
        null,
        "1Gi",
        "1.2.3",
        "1:30",
        "2030-01-01",
        "0x",
        "-x"
    ]);
    let plain = Vec::from_iter(plain.split(' '));
    let read = |items: String| {
        let template = pod(&format!("{{spec: {{{CONTAINERS}, x: [{items}]}}}}")).template;
        serde_json::from_str::<Value>(&template).unwrap()["spec"]["x"].take()
    };
    assert_eq!(read(plain.join(", ")), expected);
    assert_eq!(read(format!("'{}'", plain.join("', '"))), json!(plain));
}

#[test]
fn a_mistake_names_its_field_and_its_cause() {
    let spec = |more: &str| format!("{{spec: {{{CONTAINERS}, {more}}}}}");
    let container = |it: &str| format!("{{template: {{spec: {{containers: [{it}]}}}}}}");
    for (written, expected) in [
        ("{}".into(), "run.pod: needs one of image, template"),
        ("alpine".into(), "run.pod: expected a mapping such as {image"),
        ("{image: a, template: {}}".into(), "run.pod.template: cannot go with `image`"),
        ("{image: a, spec: {}}".into(), "run.pod.spec: begins a template"),
        ("{image: a b}".into(), "run.pod.image: must not hold a space"),
        ("{image: a, command: ls -l}".into(), "run.pod.command: expected a list"),
        ("{image: a, resources: {limit: {}}}".into(), "resources.limit: unknown field; did you"),
        ("{image: a, resources: {limits: 1Gi}}".into(), "resources.limits: expected a mapping"),
        ("{image: a, namespace: a.b}".into(), "run.pod.namespace: `a.b` is not a name"),
        ("{image: a, service_account: Ops}".into(), "run.pod.service_account: `Ops` is not"),
        ("{image: a, serviceAccountName: b}".into(), "did you mean `service_account`?"),
        (format!("{{args: [a], spec: {{{CONTAINERS}}}}}"), "pod.args: cannot go with `template`"),
        (format!("{{template: {{kind: Pod, spec: {{{CONTAINERS}}}}}}}"), "template.kind: unknown"),
        (container(""), "template.spec.containers: needs a list of at least one"),
        (container("{name: c}"), "template.spec.containers[0].image: is required"),
        (container("{name: c, image: i, args: [5]}"), "containers[0].args[0]: must be text"),
        (container("{name: c, image: i, env: [{name: A, value: no}]}"), "env[0].value: must be"),
        (spec("restartPolicy: OnFailure"), "spec.restartPolicy: must be `Never`"),
        (spec("serviceAccountName: a_b"), "spec.serviceAccountName: `a_b` is not"),
    ] {
        let found = refusal(file(&written));
        assert!(found.contains(expected) && found.lines().count() == 1, "{written}: {found}");
    }
}

#[test]
fn a_mistake_in_a_template_stands_at_its_line() {
    let spec = "spec:\n        containers:\n          - {name: a, image: i}\n          - name: b\n";
    for (start, line) in [("template:\n      ", 8), ("", 7)] {
        let found = refusal(format!("name: a\nrun:\n  pod:\n    {start}{spec}"));
        assert!(found.starts_with(&format!("jobs.yaml:{line}:")), "{found}");
    }
}

#[test]
fn json_that_comes_through_the_api_is_checked() {
    let refused = |pod: Pod| {
        let run = Action { kind: Some(action::Kind::Pod(Box::new(pod))), ..Action::default() };
        let job = JobSpec { name: "a".into(), run: Some(run), ..JobSpec::default() };
        validate(&job).unwrap_err().to_string()
    };
    let deep = format!("{{\"spec\":{}1{}}}", "[".repeat(30), "]".repeat(30));
    for (text, cause) in
        [("{", "is not valid JSON"), ("[]", "must be a JSON object"), (&deep, "nests")]
    {
        let template = refused(Pod { template: text.into(), ..Pod::default() });
        assert!(template.starts_with(&format!("run.pod.template: {cause}")), "{template}");
        let resources =
            refused(Pod { image: "i".into(), resources: text.into(), ..Pod::default() });
        assert!(resources.starts_with(&format!("run.pod.resources: {cause}")), "{resources}");
    }
}

#[test]
fn state_and_memory_are_not_for_pods() {
    let run = "run: {pod: {image: i}, env: {A: b}, workdir: /w}";
    assert!(refusal(format!("{{name: a, {run}, stateful: true}}")).contains("stateful: a pod"));
    assert!(refusal(format!("{{name: a, {run}, memory: 1GiB}}")).contains("memory: does not"));
    let steps = format!("[{{name: p, {run}}}, {{name: s, run: {{shell: x}}}}]");
    let mixed = &jobs(&format!("{{name: a, memory: 1GiB, steps: {steps}}}"))[0];
    assert_eq!(warnings::of_job(mixed)[0].field, "memory");
}

#[test]
fn defaults_reach_a_pod_where_they_apply() {
    let all = jobs(&format!(
        "defaults: {{memory: 1GiB, run: {{pod: {{namespace: n, image: i, service_account: s}}}}}}\n\
         jobs:\n\
         - {{name: a, run: {{pod: {{args: [x]}}}}}}\n\
         - {{name: b, run: {{pod: {{spec: {{{CONTAINERS}}}}}}}}}\n\
         - {{name: c, run: {{shell: x}}}}"
    ));
    assert_eq!(pod_of(&all[0]), pod("{namespace: n, image: i, service_account: s, args: [x]}"));
    assert_eq!(pod_of(&all[1]), pod(&format!("{{namespace: n, spec: {{{CONTAINERS}}}}}")));
    assert_eq!(Vec::from_iter(all.iter().map(|job| job.memory)), [0, 0, 1 << 30]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let word =
        || prop_oneof!["[0-9+._exXob-]{0,4}", "y|N|on|null|~|<<|1e3", crate::roundtrip::text()];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (any::<i32>(), 1..1000)
            .prop_map(|(whole, part)| json!(f64::from(whole) + f64::from(part) / 1e3)),
        word().prop_map(Value::from),
        word().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        let list = prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from);
        prop_oneof![list, prop::collection::btree_map(word(), inner, 0..4).prop_map(|it| json!(it))]
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_template_survives_an_export(value in any_json()) {
        let template = json!({"spec": {"containers": [{"image": "i", "name": "c"}], "x": value}});
        let pod = Pod { template: template.to_string(), ..Pod::default() };
        let run = Action { kind: Some(action::Kind::Pod(Box::new(pod))), ..Action::default() };
        let job = JobSpec { name: "a".into(), run: Some(run), ..JobSpec::default() };
        let file = duely_spec::JobFile { jobs: vec![job], calendars: Vec::new() };
        prop_assert_eq!(parse("f", export(&file).as_bytes()), Ok(file));
    }
}
