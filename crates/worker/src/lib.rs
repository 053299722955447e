//! The worker, as a program and as a library for Rust handlers.
