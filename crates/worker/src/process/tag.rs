//! A number that every process of one attempt inherits, whatever session or parent it ends up with.
//!
//! A process carries it twice, and either copy is enough to find it:
//!
//! - in its environment, which `env -i` clears;
//! - as its soft `RLIMIT_RSS`, which Linux does not enforce and anyone can read in `/proc`.
//!
//! Unlike a control group or a namespace, this needs no privilege. Unlike a subreaper, it needs no
//! extra process, and still works once the worker is dead.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const VARIABLE: &str = "DUELY_PROCESS_TAG";
/// The row of `/proc/PID/limits`.
const LIMIT: &str = "Max resident set";
/// A tag is seven digits for the worker, and then twelve for the attempt.
const PER_WORKER: u64 = 1_000_000_000_000;
/// `ulimit` counts in KiB, so every tag is a multiple of this.
const KIB: u64 = 1024;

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

    pub fn is_on(self, pid: i32) -> bool {
        let holds = |file: &str, text: String| {
            let bytes = std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            memchr::memmem::find(&bytes, text.as_bytes()).is_some()
        };
        holds("limits", format!("{LIMIT:25} {self}"))
            || holds("environ", format!("{VARIABLE}={self}"))
    }
}
