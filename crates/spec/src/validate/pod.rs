//! A pod. Kubernetes checks the rest of a template when the Job is made.

use duely_proto::limits;
use duely_proto::v1::Pod;
use serde_json::Value;

use crate::Invalid;
use crate::error::{clip, suggest};
use crate::format::{INLINE, WITH_IMAGE};
use crate::rules::{Checked, Report, check, check_argument, check_line, require};

/// Deeper than any template, and little enough that its export can be read again.
const DEPTH: usize = 20;
const DNS_LABEL: usize = 63;
const DNS_NAME: usize = 253;

pub(crate) fn check_pod(report: &mut Report, pod: &Pod) {
    let Pod { image, command, args, resources, service_account, template, namespace } = pod;
    report.add(check_dns_name("namespace", namespace, DNS_LABEL));
    if !template.is_empty() {
        let are_unset = [
            image.is_empty(),
            command.is_empty(),
            args.is_empty(),
            resources.is_empty(),
            service_account.is_empty(),
        ];
        for (field, is_unset) in WITH_IMAGE.into_iter().zip(are_unset) {
            check!(report, is_unset, field, "cannot go with `template`; say it in the template");
        }
        return report.within("template", |report| check_json(report, template, check_template));
    }
    check!(report, !image.is_empty(), "", "needs one of image, template");
    report.add(check_image(image));
    let has_program = command.first().is_none_or(|program| !program.is_empty());
    check!(report, has_program, "command", "the first element must name a program");
    for (field, list) in [("command", command), ("args", args)] {
        for (index, argument) in list.iter().enumerate() {
            report.add(check_argument(&format!("{field}[{index}]"), argument));
        }
    }
    if !resources.is_empty() {
        report.within("resources", |report| check_json(report, resources, check_resources));
    }
    report.add(check_dns_name("service_account", service_account, DNS_NAME));
}

fn check_image(image: &str) -> Checked {
    require!(!image.contains(char::is_whitespace), "image", "must not hold a space");
    check_line("image", image, limits::TEXT)
}

/// It may be empty. Only a name that is longer than a label may have dots.
fn check_dns_name(field: &str, name: &str, longest: usize) -> Checked {
    let is_label = |label: &str| {
        label.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !(label.is_empty() || label.starts_with('-') || label.ends_with('-'))
    };
    let (is_valid, marks) = match longest {
        DNS_LABEL => (is_label(name), "`-`"),
        _ => (name.split('.').all(is_label), "`-` or `.`"),
    };
    require!(
        name.is_empty() || (is_valid && name.len() <= longest),
        field,
        "`{}` is not a name in Kubernetes: use at most {longest} lower-case letters and digits, \
         with {marks} between them",
        clip(name)
    );
    Ok(())
}

fn check_json(report: &mut Report, text: &str, check: fn(&mut Report, &Value)) {
    let cause = match serde_json::from_str::<Value>(text) {
        Err(error) => format!("is not valid JSON: {error}"),
        Ok(value) if !value.is_object() => "must be a JSON object".to_owned(),
        Ok(value) if depth(&value) > DEPTH => format!("nests more than {DEPTH} deep"),
        Ok(value) => return check(report, &value),
    };
    report.add(Err(Invalid::new("", cause)));
}

fn depth(value: &Value) -> usize {
    let within = members(value).map(|(_, member)| member).chain(items(value).map(|(_, item)| item));
    within.map(|inner| depth(inner) + 1).max().unwrap_or(0)
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = (usize, &Value)> {
    value.as_array().into_iter().flatten().enumerate()
}

fn check_keys(report: &mut Report, value: &Value, known: &[&str]) {
    for (key, _) in members(value).filter(|(key, _)| !known.contains(&key.as_str())) {
        let hint = suggest(key, known.iter().copied());
        report.add(Err(Invalid::new(clip(key), format!("unknown field; {hint}"))));
    }
}

fn check_resources(report: &mut Report, resources: &Value) {
    check_keys(report, resources, &["requests", "limits", "claims"]);
    for field in ["requests", "limits"] {
        let is_mapping = resources[field].is_object() || resources[field].is_null();
        check!(report, is_mapping, field, "expected a mapping such as {{memory: 1Gi}}");
    }
}

fn check_template(report: &mut Report, template: &Value) {
    check_keys(report, template, &INLINE);
    let (metadata, spec) = (&template["metadata"], &template["spec"]);
    check!(report, metadata.is_object() || metadata.is_null(), "metadata", "expected a mapping");
    for (field, table) in [
        ("metadata.labels", &metadata["labels"]),
        ("metadata.annotations", &metadata["annotations"]),
        ("spec.nodeSelector", &spec["nodeSelector"]),
    ] {
        for (key, value) in members(table) {
            report.add(check_is_text(&format!("{field}.{}", clip(key)), value));
        }
    }
    let has_container = items(&spec["containers"]).next().is_some();
    check!(report, has_container, "spec.containers", "needs a list of at least one container");
    for field in ["containers", "initContainers"] {
        for (index, container) in items(&spec[field]) {
            report.within(format_args!("spec.{field}[{index}]"), |report| {
                check_container(report, container);
            });
        }
    }
    check!(
        report,
        spec["restartPolicy"].is_null() || spec["restartPolicy"] == "Never",
        "spec.restartPolicy",
        "must be `Never` or left out, since Duely makes the further attempts; use `retry`"
    );
    for field in ["serviceAccountName", "serviceAccount"] {
        report.within("spec", |report| {
            report.add(check_is_text(field, &spec[field]));
            report.add(check_dns_name(field, spec[field].as_str().unwrap_or_default(), DNS_NAME));
        });
    }
}

fn check_container(report: &mut Report, container: &Value) {
    for field in ["name", "image"] {
        if report.add(check_is_text(field, &container[field])) {
            let is_given = container[field].as_str().is_some_and(|text| !text.trim().is_empty());
            check!(report, is_given, field, "is required");
        }
    }
    for field in ["command", "args"] {
        for (index, argument) in items(&container[field]) {
            report.add(check_is_text(&format!("{field}[{index}]"), argument));
        }
    }
    for (index, variable) in items(&container["env"]) {
        report.add(check_is_text(&format!("env[{index}].value"), &variable["value"]));
    }
}

/// Elsewhere in a job file, text needs no quotes. Kubernetes would refuse it only at the first run.
fn check_is_text(field: &str, value: &Value) -> Checked {
    require!(value.is_string() || value.is_null(), field, "must be text; put it in quotes");
    Ok(())
}
