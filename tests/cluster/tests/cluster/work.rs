//! Jobs that write down when they work and can be held there, and ways to watch them.

use duely_harness::{Cluster, Node, PATIENCE, eventually, output};
use serde_json::Value;

/// `sh hold FILE` ends when the test has released FILE.
const HOLD: &str = "until [ -e \"$1\" ]; do sleep 0.1; done\n";

/// `sh span FILE LABEL COMMAND..` writes a line to FILE before the command, and one after it.
const SPAN: &str = r#"file=$1 label=$2
shift 2
echo "start $label $DUELY_WORKER ${DUELY_FENCING_TOKEN:-0}" >> "$file"
"$@"
echo "end $label $DUELY_WORKER ${DUELY_FENCING_TOKEN:-0}" >> "$file"
"#;

/// A line that `span` wrote.
#[derive(Debug)]
pub struct Mark {
    pub is_start: bool,
    pub label: String,
    pub worker: String,
    pub token: u64,
}

pub trait Work {
    /// Starts masters `m1..` and shell workers `w1..`, and waits until the leader knows them all.
    fn staffed(self, masters: usize, workers: usize, slots: u32) -> Self;
    /// Writes the scripts `hold` and `span`.
    fn write_scripts(&self);
    /// Starts a shell worker, without waiting.
    fn hire(&self, name: &str, slots: u32, extra: &[&str]) -> Node;
    /// Waits until exactly this many workers are ready.
    fn wait_workers(&self, count: usize);
    /// Applies a YAML list of jobs. Unless they say so, a slow machine does not lose their attempts.
    fn jobs(&self, list: &str);
    /// Submits runs in one request, each given as a line of a batch, and returns their ids.
    fn submit(&self, job: &str, runs: impl IntoIterator<Item = Value>) -> Vec<String>;
    /// Lets `sh hold FILE` end.
    fn release(&self, file: &str);
    /// Kills the leader, and waits for the next.
    fn fail_over(&self);
    /// Waits until `duely why` gives this cause.
    fn wait_why(&self, subject: &str, cause: &str) -> Value;
    /// Waits until the list that a command prints has a row with this name and these values.
    fn wait_row(&self, command: &[&str], wanted: Value) -> Value;
    /// Waits until this many of a job's runs are in this state.
    fn wait_runs(&self, job: &str, state: &str, count: usize);
    /// A run's tasks, each as its name and its state.
    fn tasks(&self, run: &str) -> Vec<String>;
    /// A file's lines, sorted.
    fn sorted(&self, file: &str) -> Vec<String>;
    /// What `span` has written to a file.
    fn marks(&self, file: &str) -> Vec<Mark>;
    /// The labels of the spans that have begun, in order.
    fn starts(&self, file: &str) -> Vec<String>;
    /// Waits until at least this many spans have begun.
    fn wait_starts(&self, file: &str, count: usize) -> Vec<String>;
}

impl Work for Cluster {
    fn staffed(self, masters: usize, workers: usize, slots: u32) -> Self {
        self.write_scripts();
        for number in 1..=masters {
            self.master(&format!("m{number}"), &[]);
        }
        for number in 1..=workers {
            self.hire(&format!("w{number}"), slots, &[]);
        }
        self.wait_workers(workers);
        self
    }

    fn write_scripts(&self) {
        self.write("hold", HOLD);
        self.write("span", SPAN);
    }

    fn hire(&self, name: &str, slots: u32, extra: &[&str]) -> Node {
        self.worker(name, &[&["--allow-shell", "--slots", &slots.to_string()], extra].concat())
    }

    #[track_caller]
    fn wait_workers(&self, count: usize) {
        eventually(&format!("{count} workers"), PATIENCE, || {
            let workers = self.try_json(&["workers"])?;
            let are_ready = rows(&workers).iter().all(|worker| worker["state"] == "ready");
            (rows(&workers).len() == count && are_ready).then_some(()).ok_or(workers.to_string())
        });
    }

    #[track_caller]
    fn jobs(&self, list: &str) {
        self.apply(&format!("defaults: {{lost_after: 10m}}\njobs:\n{list}"));
    }

    #[track_caller]
    fn submit(&self, job: &str, runs: impl IntoIterator<Item = Value>) -> Vec<String> {
        let batch: String = runs.into_iter().map(|run| format!("{run}\n")).collect();
        let command = self.duely_command(&["run", job, "--batch", "-", "-o", "json"]);
        let runs: Value = serde_json::from_str(&output(command, batch.as_bytes()).ok()).unwrap();
        rows(&runs).iter().map(|run| text(&run["id"]).to_owned()).collect()
    }

    fn release(&self, file: &str) {
        self.write(file, "");
    }

    #[track_caller]
    fn fail_over(&self) {
        self.leader().kill9();
        self.leader();
    }

    #[track_caller]
    fn wait_why(&self, subject: &str, cause: &str) -> Value {
        eventually(&format!("{subject} to wait for {cause}"), PATIENCE, || {
            let why = self.try_json(&["why", subject])?;
            if why["cause"] == cause { Ok(why) } else { Err(why.to_string()) }
        })
    }

    #[track_caller]
    fn wait_row(&self, command: &[&str], wanted: Value) -> Value {
        let fields = wanted.as_object().unwrap();
        eventually(&format!("{wanted} in {command:?}"), PATIENCE, || {
            let list = self.try_json(command)?;
            let matches = |row: &&Value| fields.iter().all(|(name, value)| row[name] == *value);
            rows(&list).iter().find(matches).cloned().ok_or(list.to_string())
        })
    }

    #[track_caller]
    fn wait_runs(&self, job: &str, state: &str, count: usize) {
        eventually(&format!("{count} runs of {job} to be {state}"), 2 * PATIENCE, || {
            let runs = self.try_json(&["runs", "--job", job, "--state", state, "--limit", "0"])?;
            let found = rows(&runs).len();
            (found == count).then_some(()).ok_or(found.to_string())
        });
    }

    #[track_caller]
    fn tasks(&self, run: &str) -> Vec<String> {
        let line = |task: &Value| format!("{} {}", text(&task["name"]), text(&task["state"]));
        rows(&self.duely_json(&["tasks", run])).iter().map(line).collect()
    }

    fn sorted(&self, file: &str) -> Vec<String> {
        let mut lines = self.lines(file);
        lines.sort();
        lines
    }

    fn marks(&self, file: &str) -> Vec<Mark> {
        let mark = |line: &String| {
            let [edge, label, worker, token] = words(line);
            let (is_start, token) = (edge == "start", token.parse().unwrap());
            Mark { is_start, label: label.into(), worker: worker.into(), token }
        };
        self.lines(file).iter().map(mark).collect()
    }

    fn starts(&self, file: &str) -> Vec<String> {
        self.marks(file).into_iter().filter(|mark| mark.is_start).map(|mark| mark.label).collect()
    }

    #[track_caller]
    fn wait_starts(&self, file: &str, count: usize) -> Vec<String> {
        eventually(&format!("{count} starts in {file}"), PATIENCE, || {
            let starts = self.starts(file);
            if starts.len() >= count { Ok(starts) } else { Err(format!("{starts:?}")) }
        })
    }
}

#[track_caller]
pub fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

#[track_caller]
pub fn words<const N: usize>(line: &str) -> [&str; N] {
    let words: Vec<_> = line.split(' ').collect();
    words.try_into().unwrap_or_else(|_| panic!("not {N} words: {line:?}"))
}

/// The most spans that were open at one time.
pub fn most_at_once<'a>(marks: impl IntoIterator<Item = &'a Mark>) -> i32 {
    let open = marks.into_iter().scan(0, |open, mark| {
        *open += if mark.is_start { 1 } else { -1 };
        Some(*open)
    });
    open.max().unwrap_or(0)
}

/// Checks that each holder ended before the next began, and had a higher token than the last.
#[track_caller]
pub fn assert_exclusive<'a>(marks: impl IntoIterator<Item = &'a Mark>) {
    let marks: Vec<_> = marks.into_iter().collect();
    assert_eq!(most_at_once(marks.iter().copied()), 1, "{marks:?}");
    let tokens: Vec<_> = marks.iter().filter(|mark| mark.is_start).map(|mark| mark.token).collect();
    assert!(tokens[0] > 0 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}
