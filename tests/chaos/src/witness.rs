//! What the handlers wrote.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use duely_proto::RunId;

pub const FILE: &str = "witness";

/// A run, one of its tasks, and an attempt's number.
pub type Name = (RunId, Box<str>, u32);

/// Times are Unix microseconds.
#[derive(Clone, Debug)]
pub struct Line {
    pub is_start: bool,
    pub time: i64,
    pub due: i64,
    pub attempt: Name,
    pub worker: Box<str>,
    /// The lock that it held, and its fencing token.
    pub lock: Option<(Box<str>, u64)>,
}

fn parse(line: &str) -> Option<Line> {
    let [what, time, due, run, task, number, worker, lock, token] =
        line.split(' ').collect::<Vec<_>>().try_into().ok()?;
    Some(Line {
        is_start: what == "start",
        time: time.parse().ok()?,
        due: due.parse().ok()?,
        attempt: (RunId::parse(run)?, task.into(), number.parse().ok()?),
        worker: worker.into(),
        lock: (lock != "-").then_some((lock.into(), token.parse().ok()?)),
    })
}

/// The lines so far, in order of time.
pub fn read(path: &Path) -> Vec<Line> {
    let Ok(file) = File::open(path) else { return Vec::new() };
    let (mut file, mut text, mut lines) = (BufReader::new(file), String::new(), Vec::new());
    while file.read_line(&mut text).is_ok() && text.pop() == Some('\n') {
        lines.push(parse(&text).unwrap_or_else(|| panic!("a torn line: {text:?}")));
        text.clear();
    }
    lines.sort_by_key(|line| line.time);
    lines
}

/// The longest stretch between `from` and `to` in which nothing started.
pub fn longest_gap(lines: &[Line], from: i64, to: i64) -> i64 {
    let starts = lines.iter().filter(|line| line.is_start && (from..to).contains(&line.time));
    let times: Vec<i64> = [from].into_iter().chain(starts.map(|it| it.time)).chain([to]).collect();
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
}
