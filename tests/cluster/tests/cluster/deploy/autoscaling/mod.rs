//! Workers that follow a backlog.

mod controller;
mod formula;
mod monitoring;
