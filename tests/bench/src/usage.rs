//! What a process has used, by `/proc`.

use std::path::Path;

use nix::unistd::{SysconfVar, sysconf};

/// Microseconds of CPU, with those of the children that it has waited for.
pub fn cpu_us(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("a live process");
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: f64 = fields.skip(11).take(4).filter_map(|field| field.parse::<f64>().ok()).sum();
    ticks * 1e6 / sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as f64
}

/// The most resident memory that it has had, in MiB.
pub fn peak_mib(pid: u32) -> f64 {
    status_mib(pid, "VmHWM:")
}

/// Its resident memory now, in MiB.
pub fn resident_mib(pid: u32) -> f64 {
    status_mib(pid, "VmRSS:")
}

fn status_mib(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("a live process");
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("a size") / 1024.0
}

/// The bytes of the files with this extension, in the directories of `dir` that begin with `prefix`.
pub fn bytes(dir: &Path, prefix: &str, extension: &str) -> f64 {
    let entries = |dir: &Path| std::fs::read_dir(dir).expect("a directory").flatten();
    let dirs = entries(dir).filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
    let files = dirs.flat_map(|it| entries(&it.path()));
    let files = files.filter(|it| it.path().extension().is_some_and(|it| it == extension));
    files.filter_map(|it| Some(it.metadata().ok()?.len() as f64)).sum()
}
