//! What earlier releases stored must still open.

use std::path::Path;

#[test]
fn format_1_opens_whole() {
    assert_opens_whole("format-1", (35, 12));
}

/// Its journal begins in format 1, as that of an upgraded cluster does.
#[test]
fn format_2_opens_whole() {
    assert_opens_whole("format-2", (54, 14));
}

/// `kinds` is how many kinds of event, and of snapshot entry, the format has.
fn assert_opens_whole(name: &str, kinds: (usize, usize)) {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../stored").join(name);
    let opened = duely_simulator::stored::open(&dir).unwrap();
    assert_eq!((opened.event_kinds, opened.entry_kinds), kinds);
    assert_eq!(opened.contents, std::fs::read_to_string(dir.join("contents.txt")).unwrap());
}
