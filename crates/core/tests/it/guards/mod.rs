//! What protects a cluster and its neighbours.

mod adaptive;
mod attempt_age;
mod slots;
mod spread;
