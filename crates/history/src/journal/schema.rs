//! The tables of `runs.db`. Times are those of journal batches, so every master has the same.

/// Runs whose ids differ only in this many low bits share a zone.
pub const ZONE_BITS: u32 = 9;

/// Runs whose ids differ only in this many low bits share a span, which is a whole number of zones.
pub const SPAN_BITS: u32 = 14;

/// Runs whose ids differ only in this many low bits share a word: one row of `labels`.
pub const WORD_BITS: u32 = 6;

/// An audit entry whose `event` is this or more came from a backup.
pub const FIRST_RESTORED_ENTRY: i64 = 1 << 32;

/// `runs` has one index, for jobs. Every other search goes through `zones`, which sums up each
/// namespace's runs in each stretch of ids, and costs one write a commit instead of one a run. Only
/// a run with a key, a tag or a parameter has rows in `labels` too.
///
/// A run whose first attempt succeeded in the batch that ended it holds that `TaskSettled` itself,
/// as [`packing`](super::packing) says.
/// All others are in `tasks`; those without an attempt have `number` and `state` 0.
pub const SCHEMA: &str = "
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, namespace INTEGER, job INTEGER, state INTEGER, attempts INTEGER,
        due INTEGER, time INTEGER, body BLOB, settled BLOB);
    CREATE INDEX runs_of_job ON runs (job);

    CREATE TABLE zones (
        namespace INTEGER, zone INTEGER, states INTEGER, attempts INTEGER,
        first_due INTEGER, last_due INTEGER, first_time INTEGER, last_time INTEGER,
        PRIMARY KEY (namespace, zone)) WITHOUT ROWID;
    CREATE INDEX zones_by_age ON zones (first_time);
    CREATE INDEX zones_by_recency ON zones (namespace, last_time);

    CREATE TABLE tasks (
        id INTEGER PRIMARY KEY, run INTEGER, task INTEGER, number INTEGER,
        namespace INTEGER, job INTEGER, state INTEGER, time INTEGER, body BLOB);
    CREATE INDEX tasks_in_order ON tasks (run, task);
    CREATE INDEX tasks_of_run ON tasks (run);
    CREATE INDEX tasks_of_namespace ON tasks (namespace, state, time, run, task, number);
    CREATE INDEX tasks_of_job ON tasks (job, state, time, run, task, number);

    CREATE TABLE items (
        id INTEGER PRIMARY KEY, run INTEGER, list INTEGER, first INTEGER, offset INTEGER, body BLOB);
    CREATE UNIQUE INDEX items_in_order ON items (run, list, first);

    CREATE TABLE audit (
        id INTEGER PRIMARY KEY, namespace INTEGER, offset INTEGER, event INTEGER, time INTEGER,
        body BLOB);
    CREATE INDEX audit_of_namespace ON audit (namespace, offset, event);

    -- Expired runs whose tasks or items are still to be deleted.
    CREATE TABLE expired (run INTEGER PRIMARY KEY);
    -- The starts of some batches, where the journal may be trimmed.
    CREATE TABLE marks (time INTEGER PRIMARY KEY, offset INTEGER);";

/// What an index of the first release lacks. Its journal had no body, so its rows stay good.
///
/// A row's `offset` is the start of the batch that last brought it. A chunk that comes again gets a
/// new `id`, so ids rise with offsets.
///
/// `labels` is ordered by span first, so that new runs are written to a few pages, however many
/// labels there are. `runs` has a bit for each id of the word, and is never 0.
pub const ADDED: &str = "
    CREATE TABLE IF NOT EXISTS samples (zone INTEGER PRIMARY KEY, data BLOB);

    -- For each mark from the trim point on, how many bytes of the journal came before it.
    CREATE TABLE IF NOT EXISTS sizes (time INTEGER PRIMARY KEY, offset INTEGER, bytes INTEGER);
    -- One row, once bytes have been the bound: what ended before this time has gone.
    CREATE TABLE IF NOT EXISTS horizon (id INTEGER PRIMARY KEY, time INTEGER);

    CREATE TABLE IF NOT EXISTS chunks (
        id INTEGER PRIMARY KEY, body INTEGER, position INTEGER, offset INTEGER, data BLOB);
    CREATE UNIQUE INDEX IF NOT EXISTS chunks_in_order ON chunks (body, position);

    CREATE TABLE IF NOT EXISTS holders (
        run INTEGER, body INTEGER, offset INTEGER, PRIMARY KEY (run, body)) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS holders_of_body ON holders (body);
    CREATE INDEX IF NOT EXISTS holders_by_offset ON holders (offset);

    -- Expired runs whose holders are still to be deleted, each with the time of its end.
    CREATE TABLE IF NOT EXISTS expired_holders (run INTEGER PRIMARY KEY, time INTEGER);
    CREATE INDEX IF NOT EXISTS expired_holders_by_age ON expired_holders (time);

    CREATE INDEX IF NOT EXISTS items_by_offset ON items (offset);

    CREATE TABLE IF NOT EXISTS labels (
        span INTEGER, label INTEGER, word INTEGER, runs INTEGER,
        PRIMARY KEY (span, label, word)) WITHOUT ROWID;
    -- One row: when the last labelled run ended, and the id below which labels may be missing. A
    -- run that ended later was written by a release that has no labels.
    CREATE TABLE IF NOT EXISTS labelled (id INTEGER PRIMARY KEY, time INTEGER, below INTEGER);
    INSERT OR IGNORE INTO labelled VALUES (0, -1, NULL);
    UPDATE labelled SET time = (SELECT max(last_time) FROM zones), below = 0x7fffffffffffffff
        WHERE time < (SELECT max(last_time) FROM zones);

    CREATE TABLE IF NOT EXISTS events (
        id INTEGER PRIMARY KEY, namespace INTEGER, name INTEGER, failed INTEGER, offset INTEGER,
        time INTEGER, body BLOB);
    CREATE INDEX IF NOT EXISTS events_of_namespace ON events (namespace);
    CREATE INDEX IF NOT EXISTS events_of_name ON events (name);
    CREATE INDEX IF NOT EXISTS failed_events ON events (namespace) WHERE failed = 1;
    CREATE TABLE IF NOT EXISTS event_jobs (
        event INTEGER, job INTEGER, PRIMARY KEY (event, job)) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS events_of_job ON event_jobs (job, event);
    CREATE TRIGGER IF NOT EXISTS event_deleted AFTER DELETE ON events
        BEGIN DELETE FROM event_jobs WHERE event = old.id; END;";

/// The `offset` of items that the journal need no longer be kept for.
pub const RELEASED: i64 = -1;

/// Stands for a namespace in a column. No tenant can find a name that has another's key.
pub fn namespace_key(namespace: &[u8]) -> i64 {
    duely_proto::log_id(namespace) as i64
}

/// Stands for a job, or the name of an event, in a column.
pub fn job_key(namespace: &[u8], job: &[u8]) -> i64 {
    duely_proto::log_id(&[namespace, b"/", job].concat()) as i64
}

/// The first and last id of a zone.
pub fn zone_ids(zone: i64) -> (i64, i64) {
    (zone << ZONE_BITS, zone << ZONE_BITS | ((1 << ZONE_BITS) - 1))
}

/// A run state's bit in a set of them.
pub fn state_bit(state: i32) -> i64 {
    1 << state.clamp(0, 62)
}
