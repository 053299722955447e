//! The limits on what users send. Sizes are in bytes.

const KIB: usize = 1024;

/// A job's, step's or worker's name, and a parameter's.
pub const NAME: usize = 128;
/// An idempotency key, or a lock's or limit's name once filled in.
pub const KEY: usize = 256;
/// A note, a description or an error message.
pub const TEXT: usize = 4 * KIB;
/// One job, encoded.
pub const JOB: usize = 256 * KIB;
/// One job file.
pub const FILE: usize = 32 * KIB * KIB;
/// One request to the API, and one message on the link.
pub const REQUEST: usize = 64 * KIB * KIB;
/// How many parameters a job or a run has.
pub const PARAMS: usize = 256;
/// The names and values of a job's or a run's parameters together.
pub const PARAMS_SIZE: usize = 32 * KIB;
/// A run's input, a task's or a step's result, and a signal's data.
pub const BODY: usize = 8 * KIB * KIB;
/// One chunk of a [body](crate::bodies).
pub const BODY_CHUNK: usize = 256 * KIB;
/// An input that the state holds itself. A larger one is a body.
pub const INPUT: usize = 256 * KIB;
/// A stateful job's state, a checkpoint, one map item, and a task's result that the state holds
/// itself. A larger result is a body.
pub const VALUE: usize = 64 * KIB;
/// The results of one step's shards or copies together, and a run's result, not counting bodies.
pub const RESULTS: usize = KIB * KIB;
/// The results that one step gets from the steps before it. Also [`RESULTS`], with its bodies.
pub const STEP_INPUT: usize = 16 * KIB * KIB;
/// How many versions a job keeps.
pub const VERSIONS: usize = 50;
/// The items in one chunk together, unless it holds a single one.
pub const ITEM_CHUNK: usize = 256 * KIB;
/// How many items one chunk holds.
pub const CHUNK_ITEMS: usize = 2_000;
/// How many items one split writes.
pub const ITEMS: u32 = 10_000_000;
/// How many items one map task takes.
pub const BATCH: u32 = 10_000;
/// How many shards a run has.
pub const SHARDS: u32 = 10_000;
/// Slots of one worker.
pub const SLOTS: u32 = 100_000;
/// How many steps a job has.
pub const STEPS: usize = 200;
/// How many steps one run's handlers make.
pub const RUN_STEPS: usize = 10_000;
/// How many signals one run gets.
pub const SIGNALS: usize = 10_000;
/// How many signals and child runs one step waits for the first of.
pub const FIRST_OF: usize = 1_000;
/// How many schedules, needs, and follow-ups of one kind a job has.
pub const LIST: usize = 100;
/// How many tags a run has.
pub const TAGS: usize = 16;
/// How many labels a job has.
pub const LABELS: usize = 16;
/// How many events one batch holds.
pub const BATCH_EVENTS: u32 = 10_000;
/// The data of an event that conditions and parameters can read.
pub const CONDITION_DATA: usize = KIB * KIB;
/// How many people must approve one step.
pub const APPROVERS: u32 = 100;
/// How many runs one request submits, backfills, cancels or retries.
pub const RUNS_A_REQUEST: usize = 10_000;
/// How many rows one page of a list holds.
pub const PAGE: usize = 10_000;
/// How many of its attempts come with a run.
pub const ATTEMPTS_SHOWN: usize = 100;
/// The shortest `lost_after`, in microseconds: four heartbeats.
pub const MIN_LOST_AFTER_US: i64 = 2_000_000;
/// The shortest `every` and `after_last`, in microseconds.
pub const MIN_PERIOD_US: i64 = 10_000;
/// How much of a run's reason an alert repeats.
pub const ALERT_REASON: usize = 500;
