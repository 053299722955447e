//! The standard metrics of a process. Those read from `/proc` are left out where there is none.

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;

use super::exposition::Scrape;

pub(super) fn collect(scrape: &mut Scrape) {
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        scrape.counter("process_cpu_seconds", "User and system CPU time.", &[], seconds);
    }
    if let Some(bytes) = resident_bytes() {
        scrape.gauge("process_resident_memory_bytes", "Resident memory.", &[], bytes);
    }
    if let Ok(open) = std::fs::read_dir("/proc/self/fd") {
        scrape.gauge("process_open_fds", "Open file descriptors.", &[], open.count() as f64);
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        scrape.gauge("process_max_fds", "The limit on open file descriptors.", &[], limit as f64);
    }
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok().map(|kib: f64| kib * 1024.0)
}
