//! How much of a volume is in use, where only its files can tell.
//!
//! A Kubernetes `emptyDir` is a plain directory with a limit, so `statvfs` shows the node's disk.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The bytes that all below `dir` takes on its disk, as `du -x` counts them.
pub fn dir_size(dir: &Path) -> u64 {
    let mut size = 0;
    each_file(dir, |_, _, bytes| size += bytes);
    size
}

/// Visits each file and directory below `dir` once, with the bytes that it takes on the disk. It
/// follows no link, stays on one file system, and passes over what vanishes or cannot be read.
pub fn each_file(dir: &Path, mut visit: impl FnMut(&Path, &Metadata, u64)) {
    let Ok(device) = dir.metadata().map(|found| found.dev()) else { return };
    let (mut dirs, mut linked) = (vec![dir.to_owned()], HashSet::new());
    while let Some(dir) = dirs.pop() {
        for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            let is_repeat = found.is_file() && found.nlink() > 1 && !linked.insert(found.ino());
            if found.dev() != device || is_repeat {
                continue;
            }
            let path = entry.path();
            visit(&path, &found, found.blocks() * 512);
            if found.is_dir() {
                dirs.push(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_holes_take_no_room() {
        let (dir, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let at = |name: &str| dir.path().join(name);
        std::fs::create_dir(at("deep")).unwrap();
        for file in [at("deep/file"), outside.path().join("file")] {
            std::fs::write(file, vec![1; 1 << 20]).unwrap();
        }
        std::fs::hard_link(at("deep/file"), at("again")).unwrap();
        std::os::unix::fs::symlink(outside.path(), at("away")).unwrap();
        std::fs::File::create(at("hole")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(dir_size(dir.path()) >> 20, 1);
    }
}
