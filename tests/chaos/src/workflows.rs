//! Workflows under the storm: their handlers, what those write down, and the checks of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use duely_client::v1::RunState;
use duely_proto::RunId;
use duely_worker::{Context, Failure, FailureKind, Retry};
use serde::{Deserialize, Serialize};

use crate::check::{Findings, demand};
use crate::history::History;
use crate::{handlers, now_us};

pub const FILE: &str = "witness-steps";
/// The name of every signal. Each has its own number as its data.
pub const SIGNAL: &str = "news";
/// How long the wait that races with the first signal lasts.
pub const RACE: Duration = Duration::from_millis(400);
/// The numbers of a workflow's signals. The last tells it to stop taking them.
pub const SIGNALS: [u64; 3] = [1, 2, 3];
/// The jobs that run [`workflow`].
pub const JOBS: [&str; 2] = ["workflow-direct", "workflow-consumed"];

static WITNESS: LazyLock<File> = LazyLock::new(|| {
    File::options().create(true).append(true).open(FILE).expect("the witness file")
});

/// In the order of the file, which is that of time.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Line {
    run: u64,
    attempt: u32,
    step: String,
    /// What the handler was given. `None` when the step's function ran.
    given: Option<String>,
}

fn write(context: &Context, step: &str, given: Option<String>) {
    let run = RunId::parse(&context.run_id()).expect("a run's id").0;
    let line = Line { run, attempt: context.attempt_number(), step: step.into(), given };
    let text = serde_json::to_string(&line).expect("JSON") + "\n";
    (&*WITNESS).write_all(text.as_bytes()).expect("room in the witness file");
}

pub fn read(path: &Path) -> Vec<Line> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).expect("a whole line")).collect()
}

/// A step whose function gives another value each time, of `width` bytes or more.
async fn step(context: &Context, name: &str, width: usize) -> Result<(), Failure> {
    let work = || async {
        write(context, name, None);
        tokio::time::sleep(Duration::from_millis(30)).await;
        let now = now_us();
        // One try in four fails.
        if now / 1000 % 4 == 0 {
            return Err(Failure::new("bad luck"));
        }
        Ok(now.to_string() + &" ".repeat(width))
    };
    let backoff = Duration::from_millis(100);
    let retry = Retry::attempts(100).backoff(backoff).max_backoff(backoff);
    let value = context.run_step_with(name, retry, work).await?;
    write(context, name, Some(format!("{} of {} bytes", value.trim_end(), value.len())));
    Ok(())
}

/// Returns the signals that it took. Its child is of the job in the parameter `child`.
pub async fn workflow(context: Context, (): ()) -> Result<Vec<u64>, Failure> {
    handlers::write("start", &context);
    let mut taken = Vec::new();
    match context.wait_for(SIGNAL, RACE).await {
        Ok(number) => taken.push(number),
        Err(failure) if failure.kind() == FailureKind::TimedOut => {}
        Err(failure) => return Err(failure),
    }
    write(&context, "race", Some(format!("{taken:?}")));
    context.all([step(&context, "small", 0), step(&context, "large", 70_000)]).await?;
    context.sleep("nap", Duration::from_millis(200)).await?;
    let child: String = context.call("child", context.param("child").unwrap_or("none"), ()).await?;
    write(&context, "child", Some(child));
    while taken.last() != SIGNALS.last() {
        taken.push(context.wait_for(SIGNAL, None).await?);
    }
    step(&context, "last", 1000).await?;
    handlers::write("end", &context);
    Ok(taken)
}

pub async fn child(context: Context, (): ()) -> Result<String, Failure> {
    handlers::write("start", &context);
    step(&context, "only", 0).await?;
    handlers::write("end", &context);
    Ok(context.run_id())
}

/// `frozen` are the attempts whose workers were frozen after their starts. One that has been
/// replaced meanwhile may still begin a function as it wakes, but cannot record it.
pub fn check(
    lines: &[Line],
    history: &History,
    frozen: &BTreeSet<(RunId, u32)>,
    found: &mut Findings,
) {
    let mut given = BTreeMap::<(u64, &str), &Line>::new();
    let mut ran = BTreeSet::new();
    for line in lines {
        let key = (line.run, line.step.as_str());
        if line.given.is_some() {
            let first = *given.entry(key).or_insert(line);
            demand!(found, first.given == line.given, "step's value changed", "{first:?} {line:?}");
            continue;
        }
        ran.insert(key);
        if let Some(first) = given.get(&key) {
            let is_excused =
                line.attempt < first.attempt && frozen.contains(&(RunId(line.run), line.attempt));
            demand!(found, is_excused, "recorded step ran again", "{first:?} {line:?}");
        }
    }

    let signals = serde_json::to_string(&SIGNALS).expect("JSON");
    let mut children = Vec::new();
    for (id, run) in history.runs.iter().filter(|(_, run)| JOBS.contains(&&*run.job)) {
        demand!(found, run.state == RunState::Succeeded, "workflow did not end", "{id} {run:?}");
        demand!(found, *run.result == signals, "signal lost or doubled", "{id} {run:?}");
        let has_run = ["small", "large", "last"].iter().all(|step| ran.contains(&(id.0, *step)));
        demand!(found, has_run, "step succeeded without running", "{id} {run:?}");
        children.extend(given.get(&(id.0, "child")).and_then(|line| line.given.clone()));
    }
    let started = history.runs.iter().filter(|(_, run)| run.job.starts_with("child-"));
    let mut started: Vec<String> = started.map(|(id, _)| id.to_string()).collect();
    children.sort();
    started.sort();
    demand!(found, children == started, "children lost or doubled", "{children:?} {started:?}");
}

/// How many workflows took their first signal in the race, and how many timed out.
pub fn races(lines: &[Line]) -> [usize; 2] {
    [false, true].map(|timed_out| {
        let races = lines.iter().filter(|line| line.step == "race");
        let ended_so = races.filter(|line| (line.given.as_deref() == Some("[]")) == timed_out);
        ended_so.map(|line| line.run).collect::<BTreeSet<_>>().len()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Run;

    fn line(attempt: u32, step: &str, given: Option<&str>) -> Line {
        Line { run: 1, attempt, step: step.into(), given: given.map(String::from) }
    }

    /// What is found once a sound workflow has been harmed. Its first attempt was frozen.
    fn findings(harm: Harm) -> Vec<&'static str> {
        let step = |name| [line(2, name, None), line(2, name, Some("1")), line(3, name, Some("1"))];
        let mut lines = ["small", "large", "last"].map(step).concat();
        lines.extend([line(1, "small", None), line(3, "child", Some("r-2"))]);
        let run = |job: &str| Run {
            job: job.into(),
            state: RunState::Succeeded,
            result: "[1,2,3]".into(),
            ..Run::default()
        };
        let mut runs = vec![run(JOBS[0]), run("child-direct")];
        harm(&mut lines, &mut runs);
        let history = History { runs: (1..).map(RunId).zip(runs).collect(), attempts: Vec::new() };
        let mut found = Findings::default();
        check(&lines, &history, &[(RunId(1), 1)].into(), &mut found);
        found.0.into_keys().collect()
    }

    type Harm = fn(&mut Vec<Line>, &mut Vec<Run>);

    #[test]
    fn each_broken_promise_is_found() {
        assert!(findings(|_, _| {}).is_empty());
        let harms: [(&str, Harm); 7] = [
            ("recorded step ran again", |lines, _| lines.push(line(3, "small", None))),
            ("step's value changed", |lines, _| lines.push(line(4, "small", Some("2")))),
            ("step succeeded without running", |lines, _| drop(lines.remove(3))),
            ("signal lost or doubled", |_, runs| runs[0].result = "[1,1,2,3]".into()),
            ("signal lost or doubled", |_, runs| runs[0].result = "[2,3]".into()),
            ("workflow did not end", |_, runs| runs[0].state = RunState::Waiting),
            ("children lost or doubled", |_, runs| runs.push(runs[1].clone())),
        ];
        for (check, harm) in harms {
            assert_eq!(findings(harm), [check]);
        }
    }
}
