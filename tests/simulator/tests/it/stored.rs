//! What earlier releases stored must still open.

use std::fs;
use std::path::Path;

use duely_proto::formats::{FIRST, NEWEST};

/// The first journal of a later format begins in format 1, as that of an upgraded cluster does.
#[test]
fn every_format_opens_whole_and_has_every_kind_of_event_and_entry() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for format in FIRST..=NEWEST {
        let released = root.join(format!("crates/proto/released/format-{format}.binpb"));
        let descriptors = match format {
            NEWEST => duely_proto::DESCRIPTORS.to_vec(),
            _ => fs::read(released).unwrap(),
        };
        let dir = root.join(format!("tests/stored/format-{format}"));
        let opened = duely_simulator::stored::open(&dir, &descriptors).unwrap();
        assert!(
            opened.missing.is_empty(),
            "format {format} has no sample of {:?}. If it is not released yet, run \
             make simulate ARGS='--store tests/stored/format-{format}'. If it is, begin a new format",
            opened.missing
        );
        assert_eq!(opened.contents, fs::read_to_string(dir.join("contents.txt")).unwrap());
    }
}
