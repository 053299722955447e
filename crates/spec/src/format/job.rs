//! The fields of a job, a step and a calendar.

use duely_proto::limits;
use duely_proto::time::Duration;
use duely_proto::v1::{
    Action, Approval, Calendar, Fanout, FollowUp, JobSpec, Lane, Misfire, Mode, Overlap, Retry,
    Schedule, Step,
};

use super::parts::Workers;
use super::record::{Field, Fields, Form, Record, field};
use super::values::{
    Boolean, Boxed, Choice, Count, Flag, List, Names, Natural, Optional, Pace, Shards, SignalName,
    Signed, Size, Span, Table, Text,
};
use crate::error::{Fault, Faults};
use crate::rules::{Checked, check_enum, check_queue, check_span, require};
use crate::yaml::Node;

type Part<T> = Optional<Fields<T>>;
type Then = Optional<Boxed<Fields<FollowUp>>>;

/// `mode`, `shards` and `map` stand side by side in a file, and share one message.
macro_rules! fanout_field {
    ($key:literal: $form:ty, $read:ident, $write:expr, $doc:literal) => {
        Field {
            name: $key,
            doc: $doc,
            read: |record, node, faults| $read(record.fanout.get_or_insert_default(), node, faults),
            write: |record| record.fanout.and_then($write),
            check: |_| Ok(()),
            schema: <$form>::schema,
        }
    };
    (mode) => {
        fanout_field!("mode": Choice<Mode>, read_mode, |fanout| Choice::<Mode>::write(&fanout.mode),
            "How a run becomes tasks. Default: single.")
    };
    (shards) => {
        fanout_field!("shards": Shards, read_shards, write_shards,
            "With `mode: sharded`: how many tasks. Default: auto, one for each live worker.")
    };
    (map) => {
        fanout_field!("map": Fields<Fanout>, read_map, write_map, "Options of the map modes.")
    };
}

fn read_mode(fanout: &mut Fanout, node: &Node, faults: &mut Faults) -> Result<(), Fault> {
    Choice::<Mode>::read(node, faults).map(|mode| fanout.mode = mode)
}

fn read_shards(fanout: &mut Fanout, node: &Node, faults: &mut Faults) -> Result<(), Fault> {
    let shards = Shards::read(node, faults)?;
    // In the message, `auto` looks like no value, so only a file can be refused for it.
    if fanout.mode() != Mode::Sharded && !faults.0.iter().any(|it| it.invalid.field == "mode") {
        return Err(node.location.fault("needs `mode: sharded`"));
    }
    fanout.shards = shards;
    Ok(())
}

fn write_shards(fanout: Fanout) -> Option<serde_json::Value> {
    Shards::write(&fanout.shards).filter(|_| fanout.mode() == Mode::Sharded)
}

fn read_map(fanout: &mut Fanout, node: &Node, faults: &mut Faults) -> Result<(), Fault> {
    let Fanout { batch, max_failed, .. } = Fields::<Fanout>::read(node, faults)?;
    (fanout.batch, fanout.max_failed) = (batch, max_failed);
    Ok(())
}

fn write_map(fanout: Fanout) -> Option<serde_json::Value> {
    Fields::<Fanout>::write(&fanout).filter(|_| fanout.batch > 0 || fanout.max_failed > 0)
}

impl Record for Fanout {
    const NAME: &str = "map";
    const EXAMPLE: &str = "a mapping such as {batch: 100}";
    const FIELDS: &[Field<Self>] = &[
        field!(batch: Count, "How many items one task takes. Default: 1."),
        Field {
            write: |map| Count::write(&map.max_failed),
            ..field!(max_failed: Natural, "How many items may fail before the run does. Default: 0.")
        },
    ];
}

fn positive(field: &str, span: &Option<Duration>) -> Checked {
    check_span(field, *span, 1)
}

fn not_negative(field: &str, span: &Option<Duration>) -> Checked {
    check_span(field, *span, 0)
}

fn known<E: TryFrom<i32>>(field: &str, number: &i32) -> Checked {
    check_enum::<E>(field, *number)
}

fn check_lost_after(field: &str, span: &Option<Duration>) -> Checked {
    check_span(field, *span, limits::MIN_LOST_AFTER_US)
}

fn check_memory(field: &str, bytes: &u64) -> Checked {
    // Less is a forgotten unit: no process starts in it.
    let is_enough = *bytes == 0 || *bytes >= 1 << 20;
    require!(is_enough, field, "must be at least 1MiB; a number with no unit is in bytes");
    Ok(())
}

const ELSEWHERE: &[(&str, &str)] = &[
    ("command cmd script shell", "run: {shell: ...}"),
    ("exec args", "run: {exec: [...]}"),
    ("http url", "run: {http: {url: ...}}"),
    ("handler", "run: {handler: ...}"),
    ("env environment", "run: {env: ...}"),
    ("retries attempts max_retries max_attempts", "retry: {attempts: ...}"),
    ("parameters", "params"),
    ("suspend disabled", "paused"),
    ("cron", "schedule: {cron: ...}"),
    ("every interval", "schedule: {every: ...}"),
    ("timezone tz", "schedule: {timezone: ...}"),
    ("sleep wait_for approval", "steps"),
];

impl Record for JobSpec {
    const NAME: &str = "job";
    const EXAMPLE: &str = "a job such as {name: hello, run: {shell: date}}";
    const REQUIRED: &[&str] = &["name"];
    const ELSEWHERE: &[(&str, &str)] = ELSEWHERE;
    const FIELDS: &[Field<Self>] = &[
        field!(name: Text, "Unique in the namespace: ASCII letters, digits, `-`, `_` and `.`."),
        field!(description: Text, "What the job is for."),
        field!(paused: Optional<Boolean>, "Apply pauses or resumes the job. Default: as it is."),
        field!(schedule: Part<Schedule>, "When it fires. With none, it runs on request."),
        field!(run: Part<Action>, "What it runs. A job has this or `steps`."),
        field!(steps: List<Fields<Step>>, "A pipeline, in place of `run`."),
        field!(params: Table, "Default parameters. Values are text, exactly as written."),
        field!(required_params: Names, "Parameters that every run must have."),
        field!(secrets: Names, "Names that the worker resolves; values never leave it."),
        field!(queue: Text, "The pool of workers. Default: default.", check_queue),
        field!(lane: Choice<Lane>,
            "`fast` passes a queue's backlog. Default: batch.", known::<Lane>),
        fanout_field!(mode),
        fanout_field!(shards),
        fanout_field!(map),
        field!(placement: Optional<Boxed<Workers>>, "Which workers may run it. Default: any."),
        field!(timeout: Optional<Span>, "For each attempt, from its start.", positive),
        field!(stall_timeout: Optional<Span>,
            "Ends an attempt with no output or progress.", positive),
        field!(expires: Optional<Span>,
            "A run not started this long after it is due is missed.", positive),
        field!(retry: Part<Retry>, "What happens after a failed attempt."),
        field!(overlap: Choice<Overlap>,
            "When the last run has not ended. Default: skip.", known::<Overlap>),
        field!(misfire: Choice<Misfire>,
            "For instants that are found late. Default: once.", known::<Misfire>),
        field!(misfire_after: Optional<Span>, "How late is a misfire. Default: 60s.", positive),
        field!(lock: Text, "A key that one task holds at a time, with {param} or {item.field}."),
        field!(lock_timeout: Optional<Span>,
            "How long a task waits for the lock before it fails.", positive),
        field!(concurrency: Count, "This job's tasks at once in the cluster."),
        field!(per_worker: Count, "This job's tasks at once on one worker."),
        field!(rate: Optional<Pace>, "How fast this job's tasks start."),
        field!(limit: Text, "The name of a shared limit, with {param} or {item.field}."),
        field!(priority: Signed, "Higher goes first among waiting tasks. Default: 0."),
        field!(stateful: Flag, "Keeps state between runs, which then never overlap."),
        field!(on_success: Then, "Follows a run that succeeded."),
        field!(on_failure: Then, "Follows a run that failed."),
        field!(on_finish: Then, "Follows a run, whatever its outcome."),
        field!(lost_after: Optional<Span>,
            "Silence before an attempt is replaced. Default: 8s.", check_lost_after),
        field!(memory: Size, "The memory that one attempt's processes may use.", check_memory),
    ];
}

impl Record for Step {
    const NAME: &str = "step";
    const EXAMPLE: &str = "a step such as {name: load, run: {shell: ./load.sh}, after: [extract]}";
    const REQUIRED: &[&str] = &["name"];
    const ONE_OF: &[&str] = &["run", "sleep", "wait_for", "approval"];
    const ELSEWHERE: &[(&str, &str)] = &[
        ELSEWHERE[0],
        ELSEWHERE[4],
        ELSEWHERE[5],
        ("needs depends_on dependencies", "after"),
        ("wait delay", "sleep"),
        ("signal event", "wait_for"),
        ("approve manual", "approval"),
    ];
    const FIELDS: &[Field<Self>] = &[
        field!(name: Text, "Unique in the job."),
        field!(run: Part<Action>, "What the step runs."),
        field!(sleep: Optional<Span>, "In place of `run`: how long to wait.", not_negative),
        field!(wait_for: SignalName, "In place of `run`: the name of a signal to wait for."),
        field!(approval: Part<Approval>, "In place of `run`: who must approve. `{}` is any operator."),
        field!(after: Names, "The steps that must succeed first."),
        field!(queue: Text, "Default: the job's.", check_queue),
        fanout_field!(mode),
        fanout_field!(shards),
        fanout_field!(map),
        field!(placement: Optional<Workers>, "Default: the job's."),
        field!(timeout: Optional<Span>, "Default: the job's, or for a wait, none.", positive),
        field!(stall_timeout: Optional<Span>, "Default: the job's.", positive),
        field!(retry: Part<Retry>, "Default: the job's."),
        field!(lock: Text, "A key, with {param} or {item.field}. Default: the job's."),
        field!(limit: Text, "A shared limit, with {param} or {item.field}. Default: the job's."),
    ];
}

impl Record for Calendar {
    const NAME: &str = "calendar";
    const EXAMPLE: &str = "a calendar such as {name: workdays, exclude_weekdays: [sat, sun]}";
    const REQUIRED: &[&str] = &["name"];
    const FIELDS: &[Field<Self>] = &[
        field!(name: Text, "What `schedule.calendar` calls it."),
        field!(exclude_weekdays: Names, "Weekdays with no runs: mon to sun."),
        field!(exclude_dates: Names, "Dates with no runs: YYYY-MM-DD, in the schedule's zone."),
        field!(include_dates: Names, "Extra working days, which win over both exclusions."),
    ];
}
