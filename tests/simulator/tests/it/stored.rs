//! What earlier releases stored must still open.

use std::path::Path;

#[test]
fn format_1_opens_whole() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../stored/format-1");
    let opened = duely_simulator::stored::open(&dir).unwrap();
    assert_eq!((opened.event_kinds, opened.entry_kinds), (35, 12));
    assert_eq!(opened.contents, std::fs::read_to_string(dir.join("contents.txt")).unwrap());
}
