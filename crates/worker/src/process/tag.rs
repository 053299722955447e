//! A number that every process of one attempt inherits, whatever session or parent it ends up with.
//!
//! A process carries it twice, and either copy is enough to find it:
//!
//! - in its environment, which `env -i` clears;
//! - as its soft `RLIMIT_RSS`, which Linux does not enforce and anyone can read in `/proc`.
//!
//! Unlike a control group or a namespace, this needs no privilege. Unlike a subreaper, it needs no
//! extra process, and still works once the worker is dead.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const VARIABLE: &str = "DUELY_PROCESS_TAG";
/// The row of `/proc/PID/limits`.
const LIMIT: &str = "Max resident set";
/// A tag is seven digits for the worker, and then twelve for the attempt.
const PER_WORKER: u64 = 1_000_000_000_000;
/// `ulimit` counts in KiB, so every tag is a multiple of this.
const KIB: u64 = 1024;
/// An `exec` between two reads would cut the environment short, so one read should take it all.
const ENVIRONMENT: usize = 128 << 10;

/// Gives out one worker's tags.
pub(super) struct Tags {
    worker: u64,
    issued: AtomicU64,
}

impl Tags {
    pub fn new() -> Tags {
        Tags { worker: rand::random_range(1_000_000..9_000_000), issued: AtomicU64::new(0) }
    }

    pub fn next(&self) -> Tag {
        let attempt = self.issued.fetch_add(1, Relaxed) % (PER_WORKER / KIB);
        Tag(self.worker * PER_WORKER + attempt * KIB)
    }

    /// For `grep -E`: matches any of these tags in a process's `limits` or `environ`.
    pub fn pattern(&self) -> String {
        format!("({LIMIT} +|{VARIABLE}=){}[0-9]{{12}}", self.worker)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tag(u64);

impl std::fmt::Display for Tag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Tag {
    /// The script, made to set the limit before it can start anything. Its line numbers stay.
    pub fn in_script(self, script: &str) -> String {
        format!("ulimit -S -m {} 2>/dev/null || :; {script}", self.0 / KIB)
    }

    /// Sets the limit of a process that has just started. A child that it has forked by now has
    /// only the variable.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "Linux only"))]
    pub fn set_limit(self, pid: u32) {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Pid, Resource, Rlimit, prlimit};
            let limit = Rlimit { current: Some(self.0), maximum: None };
            let _ = prlimit(Pid::from_raw(pid.cast_signed()), Resource::Rss, limit);
        }
    }

    /// `None` if it cannot be told just now, because the process is in an `exec`.
    pub fn is_on(self, pid: i32) -> Option<bool> {
        let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
        if limits.contains(&format!("{LIMIT:25} {self}")) {
            return Some(true);
        }
        let Ok(file) = File::open(format!("/proc/{pid}/environ")) else { return Some(false) };
        let entries = BufReader::with_capacity(ENVIRONMENT, file).split(0).map_while(Result::ok);
        let (mut entries, own) = (entries.peekable(), format!("{VARIABLE}={self}"));
        if entries.peek().is_none() && may_have_environment(pid) {
            return None;
        }
        Some(entries.any(|entry| entry == own.as_bytes()))
    }
}

/// For a process whose environment was read as empty, as it is for a moment in every `exec`.
fn may_have_environment(pid: i32) -> bool {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    // The numbers are those of proc_pid_stat(5), where the name in brackets is the second.
    let rest = stat.rsplit(')').next().unwrap_or_default();
    let field = |number: usize| rest.split_whitespace().nth(number - 3).unwrap_or("0");
    let [memory, code_start, environment_start, environment_end] = [23, 26, 50, 51].map(field);
    memory != "0" && (code_start == "0" || environment_start != environment_end)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_is_never_found_to_lack_its_tag_in_an_exec() {
        let (tag, again) = (Tags::new().next(), r#"exec sh -c "$0" "$0""#);
        let mut command = Command::new("sh");
        let mut child =
            command.args(["-c", again, again]).env(VARIABLE, tag.to_string()).spawn().unwrap();
        let answers = Vec::from_iter((0..5_000).filter_map(|_| tag.is_on(child.id() as i32)));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(answers.contains(&true) && !answers.contains(&false));
    }

    #[test]
    fn a_process_with_no_environment_is_found_to_lack_it() {
        let mut child = Command::new("/bin/sleep").arg("300").env_clear().spawn().unwrap();
        let look = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Tags::new().next().is_on(child.id() as i32)
        };
        let answer = (0..3_000).find_map(look);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(answer, Some(false));
    }
}
