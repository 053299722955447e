//! Whether the machine has the memory and the disk for another attempt.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::Settings;
use crate::host::Host;

/// The control groups that limit this process's memory, found once.
static GROUPS: LazyLock<Vec<Group>> = LazyLock::new(|| {
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups(Path::new("/sys/fs/cgroup"), &membership)
});

/// Gives `tell` the answer of [`check`] every second.
pub(crate) async fn watch<F: Future<Output = ()>>(
    host: Arc<Host>,
    mut tell: impl FnMut(String) -> F,
) {
    let mut starved = false;
    loop {
        // A disk that hangs must not take the heartbeats with it.
        let checked = host.clone();
        let why = tokio::task::spawn_blocking(move || check(&checked.settings)).await;
        let why = why.unwrap_or_default();
        match (starved, why.is_empty()) {
            (false, false) => tracing::warn!(cause = why, "claiming nothing for now"),
            (true, true) => tracing::info!("claiming again"),
            _ => {}
        }
        starved = !why.is_empty();
        host.metrics.starved.set(starved.into());
        tell(why).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// What the machine has too little of; empty if nothing. What cannot be measured passes.
pub(crate) fn check(settings: &Settings) -> String {
    let below = |what: &str, flag: &str, minimum: u64, free: &dyn Fn() -> Option<u64>| {
        let free = (minimum > 0).then(free).flatten().filter(|free| *free < minimum)?;
        let (free, minimum) = (free >> 20, minimum.div_ceil(1 << 20));
        Some(format!("{free} MiB of {what} is free, below {flag} of {minimum} MiB"))
    };
    let disk = || free_disk(&settings.temp_dir());
    below("memory", "--min-free-memory", settings.min_free_memory, &free_memory)
        .or_else(|| below("disk", "--min-free-disk", settings.min_free_disk, &disk))
        .unwrap_or_default()
}

#[allow(clippy::useless_conversion, reason = "the widths differ between platforms")]
fn free_disk(dir: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(dir).ok()?;
    Some(u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into()))
}

fn free_memory() -> Option<u64> {
    let machine = field(Path::new("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
    GROUPS.iter().filter_map(Group::free).chain(machine).min()
}

struct Group {
    dir: PathBuf,
    /// The files of the limit and of the usage, and the field of the cache that can be dropped.
    names: [&'static str; 3],
}

impl Group {
    fn free(&self) -> Option<u64> {
        let [limit, usage, cache] = self.names;
        let limit = field(&self.dir.join(limit), "").filter(|limit| *limit < 1 << 60)?;
        let usage = field(&self.dir.join(usage), "")?;
        let cache = field(&self.dir.join("memory.stat"), cache).unwrap_or(0);
        Some(limit.saturating_sub(usage.saturating_sub(cache)))
    }
}

/// The process's group and its ancestors, in either version of the hierarchy.
fn groups(root: &Path, membership: &str) -> Vec<Group> {
    let mut found = Vec::new();
    for line in membership.lines() {
        let (mount, names, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => {
                (root.into(), ["memory.max", "memory.current", "inactive_file "], path)
            }
            [_, kinds, path] if kinds.split(',').any(|kind| kind == "memory") => {
                let names =
                    ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "];
                (root.join("memory"), names, path)
            }
            _ => continue,
        };
        let dirs = Path::new(path.trim_start_matches('/')).ancestors().map(|dir| mount.join(dir));
        found
            .extend(dirs.filter(|dir| dir.join(names[0]).exists()).map(|dir| Group { dir, names }));
    }
    found
}

/// The number on the first line that starts with `label`.
fn field(file: &Path, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn free(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        groups(root.path(), membership).iter().filter_map(Group::free).min()
    }

    #[test]
    fn an_ancestors_limit_counts_and_droppable_cache_is_free() {
        let files = [
            ("pod/worker/memory.max", "max\n"),
            ("pod/worker/memory.current", "10\n"),
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/memory.stat", "active_file 5\ninactive_file 300\n"),
        ];
        assert_eq!(free("0::/pod/worker\n", &files), Some(400));
    }

    #[test]
    fn a_first_version_group_mounted_at_its_own_root_is_found() {
        let files =
            [("memory/memory.limit_in_bytes", "1000\n"), ("memory/memory.usage_in_bytes", "250\n")];
        assert_eq!(free("4:memory:/docker/abc\n1:cpu:/\n", &files), Some(750));
        assert_eq!(free("1:cpu:/\n", &files), None);
    }
}
