//! The fields of a job, a step and a calendar.

use duely_proto::limits;
use duely_proto::time::Duration;
use duely_proto::v1::{
    Action, Approval, Calendar, Fanout, FollowUp, JobSpec, JobTrigger, Lane, Misfire, Mode,
    Overlap, Retry, Schedule, Step, When,
};

use super::keyed::{ByKey, KeyedCount, KeyedRate};
use super::needs::Needed;
use super::parts::Workers;
use super::record::{Field, Fields, Form, Record, field};
use super::values::{
    Boolean, Boxed, Choice, Condition, Count, Flag, List, Names, Natural, OneOrMore, Optional,
    Shards, SignalName, Signed, Size, Span, Table, Text,
};
use crate::error::{Fault, Faults};
use crate::labels::validate_labels;
use crate::rules::{Checked, check_enum, check_queue, check_span, require};
use crate::yaml::Node;

type Part<T> = Optional<Fields<T>>;
type Then = OneOrMore<Fields<FollowUp>>;

/// The message has the first of these follow-ups in one field, and the others in a second.
macro_rules! follow_ups_field {
    ($first:ident, $more:ident, $doc:literal) => {
        Field {
            name: stringify!($first),
            doc: $doc,
            read: |job, node, faults| {
                let mut all = Then::read(node, faults)?.into_iter();
                job.$first = all.next().map(Box::new);
                job.$more = all.collect();
                Ok(())
            },
            write: |job| {
                let all = job.$first.as_deref().into_iter().chain(&job.$more);
                Then::write(&all.cloned().collect::<Vec<FollowUp>>())
            },
            check: |job| {
                let (first, more) = (stringify!($first), stringify!($more));
                require!(job.$first.is_some() || job.$more.is_empty(), more, "needs `{}`", first);
                Ok(())
            },
            schema: Then::schema,
        }
    };
}

/// The message has a limit in one field, and its key in another.
macro_rules! keyed_field {
    ($limit:ident, $key:ident: $record:ident, $doc:literal) => {
        Field {
            name: stringify!($limit),
            doc: $doc,
            read: |job, node, faults| {
                let read = ByKey::<$record>::read(node, faults)?;
                (job.$limit, job.$key) = (read.limit, read.key);
                Ok(())
            },
            write: |job| {
                let keyed = $record { limit: job.$limit, key: job.$key.clone() };
                ByKey::<$record>::write(&keyed)
            },
            check: |_| Ok(()),
            schema: ByKey::<$record>::schema,
        }
    };
}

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
    ("tags", "labels"),
    ("suspend disabled", "paused"),
    ("cron", "schedule: {cron: ...}"),
    ("every interval", "schedule: {every: ...}"),
    ("timezone tz", "schedule: {timezone: ...}"),
    ("sleep wait_for approval", "steps"),
    ("after depends_on dependencies upstream", "needs"),
    ("event on", "trigger: {event: ...}"),
    ("webhook", "trigger: {webhook: ...}"),
    ("kafka topic", "trigger: {kafka: {topic: ...}}"),
    ("if", "trigger: {if: ...}"),
    ("debounce", "trigger: {debounce: ...}"),
    ("sla", "deadline"),
];

impl Record for JobSpec {
    const NAME: &str = "job";
    const EXAMPLE: &str = "a job such as {name: hello, run: {shell: date}}";
    const REQUIRED: &[&str] = &["name"];
    const ELSEWHERE: &[(&str, &str)] = ELSEWHERE;
    const FIELDS: &[Field<Self>] = &[
        field!(name: Text, "Unique in the namespace: ASCII letters, digits, `-`, `_` and `.`."),
        field!(description: Text, "What the job is for."),
        field!(labels: Table,
            "To find, count and act on jobs and their runs by, such as {team: billing}.",
            validate_labels),
        field!(paused: Optional<Boolean>, "Apply pauses or resumes the job. Default: as it is."),
        field!(pause_after_failures: Count, "Pauses the job after so many failed runs in a row."),
        field!(renamed_from: Text, "The job's earlier name. It keeps that job's history and state."),
        field!(schedule: Part<Schedule>, "When it fires. With none, it runs on request."),
        field!(schedules: List<Fields<Schedule>>, "Several schedules, in place of `schedule`."),
        field!(trigger: Optional<Boxed<Fields<JobTrigger>>>, "The events that start a run."),
        field!(needs: List<Needed>, "A run waits until a matching run of each has succeeded."),
        field!(needs_timeout: Optional<Span>,
            "A run whose needs are not met for this long is missed.", positive),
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
        field!(deadline: Optional<Span>,
            "A run that has not succeeded this long after it is due is late.", positive),
        field!(retry: Part<Retry>, "What happens after a failed attempt."),
        field!(overlap: Choice<Overlap>,
            "When the last run has not ended. Default: skip.", known::<Overlap>),
        field!(misfire: Choice<Misfire>,
            "For instants that are found late. Default: once.", known::<Misfire>),
        field!(misfire_after: Optional<Span>, "How late is a misfire. Default: 60s.", positive),
        field!(lock: Text, "A key that one task holds at a time, with {param} or {item.field}."),
        field!(lock_timeout: Optional<Span>,
            "How long a task waits for the lock before it fails.", positive),
        keyed_field!(concurrency, concurrency_key: KeyedCount,
            "This job's tasks at once in the cluster, or with {limit, key}, each key's."),
        field!(per_worker: Count, "This job's tasks at once on one worker."),
        keyed_field!(rate, rate_key: KeyedRate,
            "How fast this job's tasks start, or with {limit, key}, each key's."),
        field!(fair: Text, "A key, with {param}. The waiting tasks of different keys take turns."),
        field!(limit: Text, "The name of a shared limit, with {param} or {item.field}."),
        field!(priority: Signed, "Higher goes first among waiting tasks. Default: 0."),
        field!(stateful: Flag, "Keeps state between runs, which then never overlap."),
        follow_ups_field!(on_success, more_on_success, "Follows a run that succeeded."),
        follow_ups_field!(on_failure, more_on_failure, "Follows a run that failed."),
        follow_ups_field!(on_finish, more_on_finish, "Follows a run, whatever its outcome."),
        field!(on_late: Then, "Follows a run that has not succeeded by its `deadline`."),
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
        ("condition", "if"),
        ("trigger_rule", "when"),
    ];
    const FIELDS: &[Field<Self>] = &[
        field!(name: Text, "Unique in the job."),
        field!(run: Part<Action>, "What the step runs."),
        field!(sleep: Optional<Span>, "In place of `run`: how long to wait.", not_negative),
        field!(wait_for: SignalName, "In place of `run`: the name of a signal to wait for."),
        field!(approval: Part<Approval>, "In place of `run`: who must approve. `{}` is any operator."),
        field!(after: Names, "The steps that must end first. By default they must succeed."),
        field!(when: Choice<When>,
            "What must have become of the steps in `after`. Default: succeeded.", known::<When>),
        field!("if", condition: Condition,
            "CEL over `steps.NAME`, `input` and `params`. If it is false, the step is skipped."),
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
