//! Job files: reading, writing, comparing, and their schema.

mod defaults;
mod follow_on;
mod read;
mod schema;
pub(crate) mod spaces;
mod write;

pub use read::{JobFile, Source, decode_text, parse};
pub use schema::json_schema;
pub use write::{calendar_diff, diff, export, to_json, to_yaml};
