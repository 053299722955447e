//! How much memory each process group uses.
//!
//! Sampling needs no privilege, unlike a control group, and unlike `RLIMIT_AS` it does not break
//! runtimes that reserve far more than they touch.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid};

use crate::host::lock;

/// How long one listing of the machine's processes serves every attempt that asks.
const FRESH: Duration = Duration::from_millis(80);

type Groups = HashMap<u32, Vec<i32>>;

#[derive(Default)]
pub(super) struct Census(Mutex<Option<(Instant, Groups)>>);

impl Census {
    /// The group's resident memory in bytes, without files' pages, which the kernel can drop.
    pub fn used_by(&self, group: u32) -> u64 {
        let mut census = lock(&self.0);
        census.take_if(|(taken, _)| taken.elapsed() > FRESH);
        let (_, groups) = census.get_or_insert_with(|| (Instant::now(), list_groups()));
        groups.get(&group).into_iter().flatten().filter_map(|pid| resident(*pid)).sum()
    }
}

fn list_groups() -> Groups {
    let mut groups = Groups::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if let Ok(group) = getpgid(Some(Pid::from_raw(pid))) {
            groups.entry(group.as_raw().cast_unsigned()).or_default().push(pid);
        }
    }
    groups
}

fn resident(pid: i32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let sizes = status.lines().filter_map(|line| {
        let size = line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:"))?;
        size.split_whitespace().next()?.parse::<u64>().ok()
    });
    Some(sizes.sum::<u64>() << 10)
}

/// Asks the kernel, should memory run out, to kill this process and its later children before the
/// worker.
pub(super) fn sacrifice_first(pid: u32) {
    let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
}
