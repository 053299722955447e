//! A run's output, from a cursor on.
//!
//! A run can have a million logs, so the cursor covers a window of tasks, which moves on as they
//! end. It holds nothing of one master's, and so outlives a failover.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use duely_proto::time::{MILLI, Micros};
use duely_proto::v1::*;
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Status;

use super::call::Call;
use super::error::Result;
use super::history::{Found, UNFINISHED, failed, run_id};
use super::runs;
use super::table::methods;

methods! {
    GetLogs: Viewer, leader, get;
}

/// How many tasks the window spans.
const WINDOW: usize = 256;
/// How much text one answer holds, give or take a chunk.
const PAGE_BYTES: usize = 1 << 20;
/// Output travels apart from the result, and may be this far behind it.
const LAST_CHUNK_US: i64 = 750 * MILLI;
/// How long to wait for this master to have read all the output that Kafka holds.
const CATCH_UP: Duration = Duration::from_secs(2);
/// A waiting request looks at least this often, since history tells nothing of a new leader, and
/// at most this often, since it tells of every task of a large run.
const LOOK_EVERY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(10));
/// In place of a sequence: the log was given whole.
const DONE: u32 = u32::MAX;

#[derive(Debug, Default, PartialEq)]
struct Cursor {
    /// The logs of the tasks before this one were given whole.
    from: u64,
    /// The next sequence of each log from there on, by its id.
    next: BTreeMap<u64, u32>,
    /// By task: the number of a suspended attempt, up to which its logs were given whole. A task may
    /// be suspended too often for each attempt to have a place in `next`.
    given: BTreeMap<u64, u32>,
}

impl Cursor {
    fn parse(text: &str) -> Option<Cursor> {
        if text.is_empty() {
            return Some(Cursor::default());
        }
        let mut parts = text.split('.');
        let from = parts.next()?.parse().ok()?;
        let mut cursor = Cursor { from, ..Cursor::default() };
        for part in parts {
            let (map, part) = match part.strip_prefix('t') {
                Some(part) => (&mut cursor.given, part),
                None => (&mut cursor.next, part),
            };
            let (key, value) = part.split_once('-')?;
            map.insert(u64::from_str_radix(key, 16).ok()?, u32::from_str_radix(value, 16).ok()?);
        }
        Some(cursor)
    }

    fn text(&self) -> String {
        let mut text = self.from.to_string();
        for (mark, map) in [("", &self.next), ("t", &self.given)] {
            map.iter().for_each(|(key, value)| _ = write!(text, ".{mark}{key:x}-{value:x}"));
        }
        text
    }

    fn next(&self, task: u64, attempt: &Attempt) -> u32 {
        match self.given.get(&task) {
            Some(number) if attempt.number <= *number => DONE,
            _ => self.next.get(&attempt.log_id).copied().unwrap_or(0),
        }
    }

    /// Sums up each task's first attempts, as far as they were given whole and then suspended.
    fn shorten(&mut self, attempts: &BTreeMap<(u64, u32), Attempt>) {
        let mut unread_task = None;
        for (&(task, number), attempt) in attempts {
            if self.next(task, attempt) != DONE {
                unread_task = Some(task);
            } else if unread_task != Some(task) && attempt.state() == AttemptState::Suspended {
                let given = self.given.entry(task).or_default();
                *given = number.max(*given);
            }
        }
        for ((task, number), attempt) in attempts {
            if self.given.get(task).is_some_and(|given| number <= given) {
                self.next.remove(&attempt.log_id);
            }
        }
        self.given = self.given.split_off(&self.from);
    }
}

/// The attempts of the tasks in the window.
struct Window {
    /// By task, then number.
    attempts: BTreeMap<(u64, u32), Attempt>,
    /// The first task that may have another attempt.
    unfinished: Option<u64>,
    /// The first task past the window, if there is one.
    beyond: Option<u64>,
    /// The run has ended, and nothing of it is still stopping.
    over: bool,
}

async fn get(call: Call, request: GetLogsRequest) -> Result<GetLogsResponse> {
    let (id, until) = (run_id(&request.id)?, call.until(request.wait));
    let mut cursor = Cursor::parse(&request.cursor).ok_or_else(|| {
        Status::invalid_argument("cursor: use the `cursor` of the last answer, or leave it empty")
    })?;
    let (first, last) = match request.task.as_str() {
        "" => (0, u64::MAX),
        name => task_number(&call, &request, id, name).await.map(|task| (task, task))?,
    };
    let mut news = call.partition.history().watch(id);
    loop {
        let window = window(&call, &request, id, first.max(cursor.from)..=last).await?;
        let answer = read(&call, id, &window, &mut cursor).await?;
        // The chunk that brings a notice may hold no text.
        let new_notice = !answer.notice.is_empty() && answer.cursor != request.cursor;
        let has_news = !answer.logs.is_empty() || new_notice || answer.more || answer.finished;
        if has_news || !call.may_wait(until) {
            return Ok(answer);
        }
        // Nothing tells that a silent attempt's last chunk has had its time.
        let pause = if window.over { LOOK_EVERY.0 / 4 } else { LOOK_EVERY.0 };
        let look = timeout_at(until.min(Instant::now() + pause), news.changed());
        let _ = tokio::join!(look, sleep(LOOK_EVERY.1));
    }
}

async fn window(
    call: &Call,
    request: &GetLogsRequest,
    id: RunId,
    tasks: RangeInclusive<u64>,
) -> Result<Window> {
    let list = |states: &[RunState], limit| ListTasksRequest {
        namespace: request.namespace.clone(),
        id: request.id.clone(),
        states: states.iter().map(|state| *state as i32).collect(),
        limit,
        page: tasks.start().to_string(),
    };
    let running = list(&[RunState::Running], WINDOW as u32 + 1);
    let unfinished = list(&UNFINISHED, 1);
    let found = call.find(&request.namespace, id, move |leader, now| {
        Some((leader.tasks(&running, now)?.tasks, leader.tasks(&unfinished, now)?.tasks))
    });
    let (running, unfinished, over) = match found.await? {
        Found::Unfinished((running, unfinished), offset) => {
            call.history_at(offset).await?;
            (running, unfinished.first().map(|task| task.number), false)
        }
        Found::Finished { .. } => (Vec::new(), None, true),
    };
    let range = TaskId(*tasks.start())..=TaskId(*tasks.end());
    let ended = call.partition.history().task_attempts(id, range, WINDOW).await.map_err(failed)?;
    let edges = [ended.next.map(|task| task.0), running.get(WINDOW).map(|task| task.number)];
    let beyond = edges.into_iter().flatten().filter(|task| tasks.contains(task)).min();

    // An attempt that is in both has ended since the leader was asked, so history's comes last.
    let running = running.into_iter().filter_map(|task| Some((task.number, task.attempt?)));
    let attempts = (running.chain(ended.rows.into_iter().map(|(task, ended)| (task.0, ended))))
        .filter(|(task, _)| tasks.contains(task) && beyond.is_none_or(|beyond| *task < beyond))
        .filter(|(_, attempt)| request.attempt == 0 || request.attempt == attempt.number)
        .map(|(task, attempt)| ((task, attempt.number), attempt))
        .collect();
    Ok(Window { attempts, unfinished, beyond, over })
}

async fn read(
    call: &Call,
    id: RunId,
    window: &Window,
    cursor: &mut Cursor,
) -> Result<GetLogsResponse> {
    let (history, now) = (call.partition.history(), duely_service::now_us());
    let (mut answer, mut room, mut caught_up) = (GetLogsResponse::default(), PAGE_BYTES, None);
    let mut withheld = Vec::new();
    for ((task, _), attempt) in &window.attempts {
        let from = cursor.next(*task, attempt);
        if from == DONE {
            continue;
        }
        if room == 0 {
            answer.more = true;
            break;
        }
        let mut page = history.log(id, attempt.log_id, from, room).await.map_err(failed)?;
        // A silent attempt sends no last chunk, and neither does one whose worker died.
        let overdue = attempt.ended.is_some() && now - attempt.ended.micros() > LAST_CHUNK_US;
        if overdue && !page.ended && !page.more && caught_up.is_none() {
            let asked = timeout(CATCH_UP, history.logs_caught_up()).await;
            caught_up = Some(matches!(asked, Ok(Ok(()))));
            page = history.log(id, attempt.log_id, from, room).await.map_err(failed)?;
        }
        let done = page.ended || overdue && !page.more && caught_up == Some(true);
        cursor.next.insert(attempt.log_id, if done { DONE } else { page.next });
        answer.more |= page.more;
        room = room.saturating_sub(page.data.len());
        if page.withheld && attempt.ended.is_none() {
            withheld.push(attempt.task.as_str());
        } else if page.withheld && done {
            page.data.extend(b"\n[duely: log cut, its end never came from the worker]\n");
        } else if page.cut && done {
            page.data.extend(b"\n[duely: log cut, a master keeps no more of one attempt]\n");
        }
        if !page.data.is_empty() {
            let text = String::from_utf8_lossy(&page.data).into();
            answer.logs.push(LogText { task: attempt.task.clone(), attempt: attempt.number, text });
        }
    }

    let open = window.attempts.iter().find(|((task, _), it)| cursor.next(*task, it) != DONE);
    let open = open.map(|((task, _), _)| *task);
    answer.finished = window.over && open.is_none() && window.beyond.is_none();
    if let Some(beyond) = window.beyond {
        let from = [open, window.unfinished].into_iter().flatten().fold(beyond, u64::min);
        for (_, attempt) in window.attempts.range(..(from, 0)) {
            cursor.next.remove(&attempt.log_id);
        }
        answer.more |= from > cursor.from;
        cursor.from = from.max(cursor.from);
    }
    cursor.shorten(&window.attempts);
    if !answer.more && !answer.finished {
        answer.notice = notice(&withheld, window, history.logs_trouble());
    }
    Ok(GetLogsResponse { cursor: cursor.text(), ..answer })
}

/// Why output that is being written does not show. `withheld` names the tasks whose workers keep
/// the rest of it back.
fn notice(withheld: &[&str], window: &Window, trouble: Option<String>) -> String {
    let tasks = match withheld {
        [] => None,
        [task] => Some((*task).to_owned()),
        [first, others @ ..] => Some(format!("{first} and {} more", others.len())),
    };
    let full = tasks.map(|tasks| {
        format!(
            "The live output of {tasks} has stopped at three quarters of the worker's --max-log. \
             The end of the log follows when the attempt ends."
        )
    });
    let waiting = window.beyond.filter(|_| !window.over).map(|_| {
        format!(
            "Only {WINDOW} tasks are followed at a time. The others' output shows as these end, \
             or if you ask for one task."
        )
    });
    let stuck = trouble.map(|cause| format!("The leader cannot store new output: {cause}."));
    [stuck, full, waiting].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Works a task's number out from its name, since a run can have too many tasks to search.
async fn task_number(call: &Call, request: &GetLogsRequest, id: RunId, name: &str) -> Result<u64> {
    let stages = match runs::find(call, &request.namespace, id).await? {
        Found::Unfinished(run, _) => run.stages,
        Found::Finished { ended, .. } => ended.run.unwrap_or_default().stages,
    };
    let task = parse_task(&stages, name).ok_or_else(|| {
        Status::not_found(format!("task: run {id} has no task {name:?}; `duely tasks` lists them"))
    })?;
    Ok(task.0)
}

fn parse_task(stages: &[Stage], name: &str) -> Option<TaskId> {
    let (stage, leaf) = match stages.first().is_some_and(|stage| !stage.name.is_empty()) {
        false => (0, name),
        true => {
            let (step, leaf) = name.split_once('/').unwrap_or((name, "main"));
            (stages.iter().position(|stage| stage.name == step)?, leaf)
        }
    };
    let mode = stages.get(stage).map_or(Mode::Single, Stage::mode);
    let (word, index) = leaf.split_once('-').unwrap_or((leaf, "0"));
    let phase = match (word, mode) {
        ("main", Mode::Single | Mode::Unspecified)
        | ("shard", Mode::Sharded)
        | ("copy", Mode::Broadcast) => Phase::Main,
        ("split", Mode::Map | Mode::MapReduce) => Phase::Split,
        ("map", Mode::Map | Mode::MapReduce) => Phase::Map,
        ("reduce", Mode::MapReduce) => Phase::Reduce,
        _ => return None,
    };
    Some(TaskId::new(stage, phase, index.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text() {
        let (next, given) = ([(u64::MAX, DONE), (1, 12)].into(), [(9, 3)].into());
        let cursor = Cursor { from: 7, next, given };
        assert_eq!(Cursor::parse(&cursor.text()), Some(cursor));
        for bad in ["x", "1.", "1.2", "1.2-", "-1"] {
            assert_eq!(Cursor::parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_cursor_sums_up_suspended_attempts_as_far_as_all_were_given() {
        let attempt = |number: u32| {
            let state = if number == 2 { AttemptState::Failed } else { AttemptState::Suspended };
            let (log_id, state) = (number.into(), state.into());
            ((0, number), Attempt { number, log_id, state, ..Attempt::default() })
        };
        let attempts: BTreeMap<_, _> = (1..=5).map(attempt).collect();
        let next = [(1, DONE), (2, DONE), (3, DONE), (4, 7), (5, DONE)].into();
        let mut cursor = Cursor { next, ..Cursor::default() };
        cursor.shorten(&attempts);
        assert_eq!(cursor.text(), "0.4-7.5-ffffffff.t0-3");
        let next = attempts.values().map(|attempt| cursor.next(0, attempt));
        assert_eq!(Vec::from_iter(next), [DONE, DONE, DONE, 7, DONE]);
    }

    #[test]
    fn a_name_gives_its_task() {
        let stage = |name: &str, mode: Mode| Stage {
            name: name.into(),
            mode: mode.into(),
            ..Stage::default()
        };
        assert_eq!(parse_task(&[], "main"), Some(TaskId::MIN));
        assert_eq!(parse_task(&[], "shard-1"), None);
        let steps = [stage("load-1", Mode::Single), stage("resize", Mode::MapReduce)];
        assert_eq!(parse_task(&steps, "load-1"), Some(TaskId::MIN));
        assert_eq!(parse_task(&steps, "resize/map-17"), Some(TaskId::new(1, Phase::Map, 17)));
        assert_eq!(parse_task(&steps, "other/split"), None);
    }
}
