//! Whether the machine has the memory and the disk for another attempt.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::room::Room;
use super::scratch;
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
        let why = tokio::task::spawn_blocking(move || {
            let settings = &checked.settings;
            // It has claimed nothing for a second, so no attempt is about to start.
            let is_idle = starved && !checked.metrics.is_busy();
            if is_idle && settings.clear_temp_dir && short_of_scratch(settings).is_some() {
                scratch::clear(settings);
            }
            check(settings)
        })
        .await;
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
    let memory = || {
        // An attempt that began in the reserve would only have another one stopped.
        let left = group_room().filter(|_| settings.allow_shell).map(Room::left);
        free_memory().into_iter().chain(left).min()
    };
    let disk = || free_disk(&settings.temp_dir());
    below("memory", "--min-free-memory", settings.min_free_memory, memory)
        .or_else(|| below("disk", "--min-free-disk", settings.min_free_disk, disk))
        .or_else(|| short_of_scratch(settings))
        .unwrap_or_default()
}

fn short_of_scratch(settings: &Settings) -> Option<String> {
    // A small volume must not be below the floor while it is empty.
    let minimum = settings.min_free_disk.min(settings.temp_size? / 4);
    below("--temp-size", "--min-free-disk", minimum, || scratch::room(settings).map(Room::left))
}

fn below(what: &str, flag: &str, minimum: u64, free: impl Fn() -> Option<u64>) -> Option<String> {
    let free = (minimum > 0).then(free).flatten().filter(|free| *free < minimum)?;
    let (free, minimum) = (free >> 20, minimum.div_ceil(1 << 20));
    Some(format!("{free} MiB of {what} is free, below {flag} of {minimum} MiB"))
}

/// The control group that is nearest to having the kernel kill for memory.
pub(crate) fn group_room() -> Option<Room> {
    let swap = || field(Path::new("/proc/meminfo"), "SwapFree:").unwrap_or(0) << 10;
    GROUPS.iter().filter_map(|group| group.room(swap)).min_by_key(|room| room.left())
}

/// The worker's own resident bytes, without files' pages.
pub(crate) fn own_memory() -> u64 {
    field(Path::new("/proc/self/status"), "RssAnon:").unwrap_or(0) << 10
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

/// The fields of `memory.stat` that the kernel cannot drop, in both versions of the hierarchy.
const HELD: [&str; 8] = [
    "anon",
    "shmem",
    "kernel_stack",
    "pagetables",
    "slab_unreclaimable",
    "sock",
    "total_rss",
    "total_shmem",
];

impl Group {
    fn limit(&self) -> Option<u64> {
        field(&self.dir.join(self.names[0]), "").filter(|limit| *limit < 1 << 60)
    }

    /// Counts no cache at all, and adds the swap that the group may still use to its limit.
    fn room(&self, free_swap: impl Fn() -> u64) -> Option<Room> {
        let limit = self.limit()?;
        let stat = std::fs::read_to_string(self.dir.join("memory.stat")).ok()?;
        // The first version has both, and its `shmem` leaves out the groups below.
        let is_nested = stat.contains("total_shmem ");
        let fields = stat.lines().filter_map(|line| line.split_once(' '));
        let held =
            fields.filter(|(name, _)| HELD.contains(name) && !(is_nested && *name == "shmem"));
        let used = held.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        let number = |name| field(&self.dir.join(name), "");
        let allowed = match (number("memory.swap.max"), number("memory.memsw.limit_in_bytes")) {
            (Some(most), _) => most.saturating_sub(number("memory.swap.current").unwrap_or(0)),
            (_, Some(both)) => both.saturating_sub(limit),
            _ => u64::MAX,
        };
        Some(Room { limit: limit + allowed.min(free_swap()), used })
    }

    fn free(&self) -> Option<u64> {
        let [_, usage, cache] = self.names;
        let limit = self.limit()?;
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
pub(crate) fn field(file: &Path, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        root
    }

    fn free(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        groups(tree(files).path(), membership).iter().filter_map(Group::free).min()
    }

    #[test]
    fn only_what_the_kernel_cannot_drop_or_swap_out_counts_towards_a_kill() {
        let stat = "anon 500\nfile 450\nshmem 40\nactive_file 400\nanon_thp 300\npagetables 2\n";
        let room = |swap_max| {
            let root = tree(&[
                ("memory.max", "1000"),
                ("memory.stat", stat),
                ("memory.swap.max", swap_max),
            ]);
            groups(root.path(), "0::/\n")[0].room(|| 70)
        };
        assert_eq!(room("0\n"), Some(Room { limit: 1000, used: 542 }));
        assert_eq!(room("max\n"), Some(Room { limit: 1070, used: 542 }));

        let stat = "cache 90\nrss 100\nshmem 5\ntotal_cache 300\ntotal_rss 600\ntotal_shmem 7\n";
        let root = tree(&[("memory/memory.limit_in_bytes", "1000"), ("memory/memory.stat", stat)]);
        let room = groups(root.path(), "4:memory:/\n")[0].room(|| 0);
        assert_eq!(room, Some(Room { limit: 1000, used: 607 }));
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
