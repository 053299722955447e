//! All the processes of one attempt: its process group, and those that have left the group.
//!
//! Linux gives out process ids in order, so only the ids since the last look need checking. For a
//! short job that is a few system calls, however many processes the machine has.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid};

use super::guardian::Group;
use super::tag::Tag;

/// The kernel is trusted not to go through all of its process ids in this time.
const NO_WRAP: Duration = Duration::from_secs(2);
/// How often to look for new processes, so that no look has to list the whole machine.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// After this long an attempt stops doing that: one listing at its end then costs less.
const LOOK_FOR: Duration = Duration::from_secs(10);
/// How often one look goes on to the ids that were given out while it ran.
const PASSES: usize = 8;
/// How long killed processes get to end. One that is stuck in the kernel can take any time.
const LAST_EXIT: Duration = Duration::from_millis(1500);

/// A process that has not ended.
struct Process {
    pid: Pid,
    /// It is not in the attempt's group any more.
    detached: bool,
    /// Resident bytes, without files' pages, which the kernel can drop.
    memory: u64,
}

pub(super) struct Descendants<'a> {
    group: Group<'a>,
    tag: Tag,
    started: Instant,
    known: BTreeSet<i32>,
    /// Those whose tag could not be read at the last look.
    undecided: BTreeSet<i32>,
    /// The highest id at each of the last two looks, and when the earlier was. A look starts from
    /// the earlier, since a process gets its id a moment before it can be found.
    highest: [(i32, Instant); 2],
}

impl<'a> Descendants<'a> {
    pub fn new(group: Group<'a>, tag: Tag) -> Descendants<'a> {
        let (leader, started) = (group.id().cast_signed(), Instant::now());
        let (known, undecided) = ([leader].into(), BTreeSet::new());
        Descendants { group, tag, started, known, undecided, highest: [(leader, started); 2] }
    }

    pub fn leader(&self) -> u32 {
        self.group.id()
    }

    /// Call this often while the attempt runs.
    pub fn keep_up(&mut self) {
        if self.highest[1].1.elapsed() >= LOOK_EVERY && self.started.elapsed() < LOOK_FOR {
            self.look();
        }
    }

    /// In bytes. Sampling needs no privilege, and unlike `RLIMIT_AS` it does not break runtimes
    /// that reserve far more than they touch.
    pub fn memory(&mut self) -> u64 {
        self.look().iter().map(|process| process.memory).sum()
    }

    /// As of the last look.
    pub fn pids(&self) -> Vec<i32> {
        self.known.iter().copied().collect()
    }

    pub fn signal(&mut self, signals: &[Signal]) {
        let processes = self.look();
        for signal in signals {
            self.group.signal(*signal);
            for process in processes.iter().filter(|process| process.detached) {
                // It fails when the process has just ended, or is another user's.
                let _ = kill(process.pid, *signal);
            }
        }
    }

    /// Kills them all, and waits until they have ended. Returns what the attempt's log should say.
    pub async fn kill(mut self) -> Option<String> {
        let (began, mut detached) = (Instant::now(), BTreeSet::new());
        let mut pause = Duration::from_millis(1);
        self.group.signal(Signal::SIGKILL);
        loop {
            let left = self.look();
            if left.is_empty() && (self.undecided.is_empty() || began.elapsed() >= LAST_EXIT) {
                let killed = || format!("killed detached processes: {}", list(&detached));
                return (!detached.is_empty()).then(killed);
            }
            let killed =
                left.iter().filter(|it| kill(it.pid, Signal::SIGKILL) != Err(nix::Error::EPERM));
            if !left.is_empty() && (killed.count() == 0 || began.elapsed() >= LAST_EXIT) {
                let pids = left.iter().map(|process| process.pid).collect();
                return Some(format!(
                    "these processes cannot be killed, and run on: {}",
                    list(&pids)
                ));
            }
            detached.extend(left.iter().filter(|it| it.detached).map(|it| it.pid));
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    }

    /// The attempt's processes as they are now.
    fn look(&mut self) -> Vec<Process> {
        let now = Instant::now();
        let mut seen = std::mem::take(&mut self.undecided);
        seen.extend(&self.known);
        let mut found: Vec<_> = seen.iter().filter_map(|pid| self.own(*pid)).collect();
        let (mut from, since) = self.highest[0];
        let unknown = |pid: &i32| !seen.contains(pid);
        for _ in 0..PASSES {
            let highest = highest_pid();
            if highest < from || highest == 0 || now - since > NO_WRAP {
                found.extend(all_pids().filter(unknown).filter_map(|pid| self.own(pid)));
                from = highest;
                break;
            }
            if highest == from {
                break;
            }
            found.extend((from + 1..=highest).filter(unknown).filter_map(|pid| self.own(pid)));
            from = highest;
        }
        found.sort_by_key(|process| process.pid);
        found.dedup_by_key(|process| process.pid);
        self.known = found.iter().map(|process| process.pid.as_raw()).collect();
        self.highest = [self.highest[1], (from, now)];
        found
    }

    fn has_tag(&mut self, id: i32) -> bool {
        let has_tag = self.tag.is_on(id);
        self.undecided.extend(has_tag.is_none().then_some(id));
        has_tag == Some(true)
    }

    /// The process with this id, if it is one of the attempt's.
    fn own(&mut self, id: i32) -> Option<Process> {
        let pid = Pid::from_raw(id);
        let group = getpgid(Some(pid)).ok()?.as_raw().cast_unsigned();
        let detached = group != self.group.id();
        if detached && (self.group.is_other_attempts(group) || !self.has_tag(id)) {
            return None;
        }
        let status = std::fs::read(format!("/proc/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| {
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
        };
        let number = |name| field(name).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
        // Threads have ids too. A process whose first thread has exited only looks like a zombie.
        let is_thread = number("Tgid:") != id as u64;
        let has_ended = matches!(field("State:"), Some("Z" | "X")) && number("Threads:") <= 1;
        let memory = (number("RssAnon:") + number("RssShmem:")) << 10;
        (!is_thread && !has_ended).then_some(Process { pid, detached, memory })
    }
}

/// The id that the kernel gave out last, or 0 where it does not say.
fn highest_pid() -> i32 {
    let mut bytes = [0; 128];
    let size = std::fs::File::open("/proc/loadavg").and_then(|mut file| file.read(&mut bytes));
    let text = str::from_utf8(&bytes[..size.unwrap_or(0)]).unwrap_or_default();
    text.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or(0)
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn list(pids: &BTreeSet<Pid>) -> String {
    pids.iter().map(Pid::to_string).collect::<Vec<_>>().join(", ")
}
