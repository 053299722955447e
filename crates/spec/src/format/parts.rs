//! The fields of the mappings inside a job.

use duely_proto::time::{Micros, Timestamp, timestamp};
use duely_proto::v1::{
    Action, Exec, FollowUp, Http, Placement, Retry, Schedule, action, follow_up, schedule,
};
use jiff::civil::Date;
use serde_json::{Value, json};

use super::pod::PodOrTemplate;
use super::record::{Definitions, Field, Fields, Form, Record, case, field};
use super::values::{Count, Exact, Flag, List, Method, Natural, Optional, Span, Table, Text};
use crate::error::{Fault, Faults};
use crate::timetable::zone_of;
use crate::yaml::{Kind, Node};
use crate::{format_time, parse_time_in};

impl Record for Schedule {
    const NAME: &str = "schedule";
    const EXAMPLE: &str = "a mapping such as {cron: \"0 2 * * *\"} or {every: 90s}";
    const ONE_OF: &[&str] = &["cron", "quartz", "spring", "every", "after_last", "at"];
    const ELSEWHERE: &[(&str, &str)] = &[("tz zone", "timezone"), ("interval rate", "every")];
    const FIELDS: &[Field<Self>] = &[
        case!("cron", schedule::Kind::Cron: Text, "5 fields, 6 with seconds first, or a macro."),
        case!("quartz", schedule::Kind::Quartz: Text, "6 fields, or 7 with the year last."),
        case!("spring", schedule::Kind::Spring: Text, "6 fields, as Spring reads them."),
        case!("every", schedule::Kind::Every: Span, "A fixed rate."),
        case!("after_last", schedule::Kind::AfterLast: Span, "A pause from the last run's end."),
        Field {
            name: "at",
            doc: "One time. With no offset, it is in `timezone`.",
            read: |it, node, _| {
                read_time(it, node).map(|at| it.kind = Some(schedule::Kind::At(at)))
            },
            write: |it| match it.kind {
                Some(schedule::Kind::At(at)) => write_time(Some(at)),
                _ => None,
            },
            check: |_| Ok(()),
            schema: time_schema,
        },
        Field {
            read: read_zone,
            ..field!(timezone: Text, "An IANA name, such as Europe/Berlin. Default: UTC.")
        },
        Field {
            name: "start",
            doc: "Nothing fires before this time.",
            read: |it, node, _| read_time(it, node).map(|start| it.start = Some(start)),
            write: |it| write_time(it.start),
            check: |_| Ok(()),
            schema: time_schema,
        },
        Field {
            name: "end",
            doc: "Nothing fires after this time. A bare date includes that whole day.",
            read: |it, node, _| read_end(it, node).map(|end| it.end = Some(end)),
            write: |it| write_time(it.end),
            check: |_| Ok(()),
            schema: time_schema,
        },
        field!(jitter: Optional<Span>, "Delays every run by the job's own fixed part of this."),
        field!(calendar: Text, "The name of a calendar, whose excluded days do not fire."),
        field!(params: Table, "Parameters of this schedule's runs, over the job's defaults."),
    ];
    const FIRST: &[&str] = &["timezone"];
}

fn read_zone(schedule: &mut Schedule, node: &Node, faults: &mut Faults) -> Result<(), Fault> {
    let zoned = Schedule { timezone: Text::read(node, faults)?, ..Schedule::default() };
    zone_of(&zoned).map_err(|error| node.location.fault(error))?;
    schedule.timezone = zoned.timezone;
    Ok(())
}

fn time_in_zone(schedule: &Schedule, node: &Node, text: &str) -> Result<i64, Fault> {
    let zone = zone_of(schedule).map_err(|error| node.location.fault(error))?;
    parse_time_in(text, &zone).map_err(|cause| node.location.fault(cause))
}

fn read_time(schedule: &Schedule, node: &Node) -> Result<Timestamp, Fault> {
    let text = node.scalar().ok_or_else(|| node.expected("a time such as 2030-01-31T09:00:00Z"))?;
    time_in_zone(schedule, node, text).map(timestamp)
}

fn read_end(schedule: &Schedule, node: &Node) -> Result<Timestamp, Fault> {
    let date = node.scalar().map(str::trim).filter(|text| text.len() <= "YYYY-MM-DD".len());
    match date.and_then(|text| text.parse::<Date>().ok()?.tomorrow().ok()) {
        Some(next) => Ok(timestamp(time_in_zone(schedule, node, &next.to_string())? - 1)),
        None => read_time(schedule, node),
    }
}

fn write_time(time: Option<Timestamp>) -> Option<Value> {
    time.map(|time| json!(format_time(time.micros())))
}

fn time_schema(_: &mut Definitions) -> Value {
    json!({"type": "string", "examples": ["2030-01-31T09:00:00Z", "2030-01-31 09:00"]})
}

impl Record for Action {
    const NAME: &str = "run";
    const EXAMPLE: &str = "a mapping such as {shell: ./report.sh}";
    const ONE_OF: &[&str] = &["shell", "exec", "http", "handler", "pod"];
    const ELSEWHERE: &[(&str, &str)] = &[
        ("command cmd script", "shell"),
        ("cwd dir", "workdir"),
        ("url", "http: {url: ...}"),
        ("image container", "pod: {image: ...}"),
    ];
    const FIELDS: &[Field<Self>] = &[
        case!("shell", action::Kind::Shell: Text, "A command for `sh -c`."),
        case!("exec", action::Kind::Exec: Argv, "A program and its arguments, with no shell."),
        case!("http", action::Kind::Http: Fields<Http>, "An HTTP request."),
        case!("handler", action::Kind::Handler: Text, "The name of a Rust handler."),
        case!("pod", action::Kind::Pod: PodOrTemplate, "A Kubernetes Job with one pod."),
        field!(env: Table, "Environment variables, for `shell`, `exec` and `pod`."),
        field!(workdir: Text, "The working directory, for `shell`, `exec` and `pod`."),
    ];
}

struct Argv;

impl Form for Argv {
    type Value = Exec;

    fn read(node: &Node, faults: &mut Faults) -> Result<Exec, Fault> {
        node.list().ok_or_else(|| node.expected("a list such as [./report, --all]"))?;
        List::<Exact>::read(node, faults).map(|argv| Exec { argv })
    }

    fn write(exec: &Exec) -> Option<Value> {
        List::<Exact>::write(&exec.argv)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        List::<Exact>::schema(definitions)
    }
}

impl Record for Http {
    const NAME: &str = "http";
    const EXAMPLE: &str = "a mapping such as {url: \"https://example.com/task\"}";
    const FIELDS: &[Field<Self>] = &[
        field!(url: Text, "Starts with http:// or https://."),
        field!(method: Method, "Default: POST."),
        field!(headers: Table, "Request headers."),
        field!(body: Optional<Body>, "Text, or a mapping or list to send as JSON."),
        field!("async", r#async: Flag, "After a 202, the service reports the outcome itself."),
    ];
}

/// Text, or a structure that is stored as JSON text.
struct Body;

impl Form for Body {
    type Value = String;

    fn read(node: &Node, _: &mut Faults) -> Result<String, Fault> {
        Ok(node.scalar().map_or_else(|| json_text(node), str::to_owned))
    }

    fn write(text: &String) -> Option<Value> {
        Exact::write(text)
    }

    fn schema(_: &mut Definitions) -> Value {
        json!({"type": ["string", "object", "array"]})
    }
}

/// Numbers keep their digits, which a detour through floating point would change.
fn json_text(node: &Node) -> String {
    let is_number = |text: &str| text.parse::<serde_json::Number>().is_ok();
    match &node.kind {
        _ if node.is_null() => "null".to_owned(),
        Kind::Plain(text) if matches!(&**text, "true" | "false") || is_number(text) => {
            text.to_string()
        }
        Kind::Plain(text) | Kind::Quoted(text) => json!(**text).to_string(),
        Kind::List(items) => {
            format!("[{}]", items.iter().map(json_text).collect::<Vec<_>>().join(","))
        }
        Kind::Map(entries) => {
            let members = entries
                .iter()
                .map(|entry| format!("{}:{}", json!(*entry.key), json_text(&entry.value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
    }
}

impl Record for Retry {
    const NAME: &str = "retry";
    const EXAMPLE: &str = "a mapping such as {attempts: 3}";
    const ELSEWHERE: &[(&str, &str)] =
        &[("max_attempts count times", "attempts"), ("delay", "backoff")];
    const FIELDS: &[Field<Self>] = &[
        field!(attempts: Count, "Attempts in all, the first included. Default: 1."),
        field!(backoff: Optional<Span>, "The wait before the second attempt. Default: 1s."),
        field!(max_backoff: Optional<Span>, "The longest wait. Default: 5m."),
        field!(lost: Optional<Natural>, "Reruns after a lost worker; 0 is never. Default: 3."),
    ];
}

impl Record for FollowUp {
    const NAME: &str = "follow_up";
    const EXAMPLE: &str = "a mapping such as {job: notify} or {http: {url: ...}}";
    const ONE_OF: &[&str] = &["job", "http"];
    const FIELDS: &[Field<Self>] = &[
        case!("job", follow_up::Kind::Job: Text, "A job to run, with the outcome as its input."),
        case!("http", follow_up::Kind::Http: Fields<Http>, "A request that carries the outcome."),
        field!(retry: Optional<Fields<Retry>>, "For `http`. Default: 10 attempts."),
        field!(queue: Text, "For `http`: the workers that send it. Default: the job's queue."),
    ];
}

impl Record for Placement {
    const NAME: &str = "placement";
    const EXAMPLE: &str = "`any`, or a mapping such as {labels: {gpu: \"yes\"}}";
    const ONE_OF: &[&str] = &["hash", "worker", "labels"];
    const FIELDS: &[Field<Self>] = &[
        field!(hash: Text, "A key, with {param} or {item.field}: equal keys go to one worker."),
        field!(spread: Flag, "With `hash`: spreads a key's shards, and each keeps its worker."),
        field!(worker: Text, "The name of one worker."),
        field!(labels: Table, "Labels that the worker must have."),
    ];
}

/// A placement, or the word `any`.
pub(super) struct Workers;

impl Form for Workers {
    type Value = Placement;

    fn read(node: &Node, faults: &mut Faults) -> Result<Placement, Fault> {
        match node.scalar() {
            Some(word) if word.trim().eq_ignore_ascii_case("any") => Ok(Placement::default()),
            _ => Fields::read(node, faults),
        }
    }

    fn write(placement: &Placement) -> Option<Value> {
        if *placement == Placement::default() {
            Some(json!("any"))
        } else {
            Fields::write(placement)
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"anyOf": [{"const": "any"}, Fields::<Placement>::schema(definitions)]})
    }
}
