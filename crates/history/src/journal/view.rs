//! The few fields of a batch that the index looks at, as `build.rs` picks them. The rest is
//! skipped, or stored as it came.

include!(concat!(env!("OUT_DIR"), "/view.rs"));

pub use event::Kind;
