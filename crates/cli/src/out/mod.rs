//! Everything that is printed. Answers go to standard output, and remarks to standard error.

pub mod json;
pub mod progress;
mod stream;
pub mod style;
pub mod table;
pub mod text;

pub use stream::{Closed, confirm, note, print, warning};
