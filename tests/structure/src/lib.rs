//! Reads a crate's source, to find modules that import each other and types whose methods are
//! spread over many files.
//!
//! A file uses another when it names something that the other defines: in a `use` line, in a path
//! or within a macro. A re-export leads on to the defining file, and is itself no use. Nothing here
//! knows types, so a method call is no use either. Code under `#[cfg(test)]` is left out.

mod circles;
mod module;
mod resolve;

pub use circles::{Use, file_circles, folder_circles};
pub use resolve::Crate;
