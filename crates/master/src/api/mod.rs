//! The master's one port: gRPC, JSON, the workers' links and streams, the console and the probes.
//!
//! A request passes the `guard`, has its `body` read, and becomes a `call` of a `method`. A call
//! that needs the leader is answered here or is sent `forward`.

// Serving.
mod applying;
mod args;
mod body;
mod entry_limit;
mod error;
mod gateway;
mod grpc;
mod guard;
mod json;
mod rest;
mod rpc;
mod server;
mod shared;

// Who is calling.
mod access;
mod auth;
mod cookie;
mod identify;
mod login;
mod oidc;
mod reload;
mod session;
mod uses;

// Taking a call to the master that can answer it.
mod call;
mod endpoint;
mod formats;
mod forward;
mod method;
mod peers;
mod sentry;

// The methods, by subject, and what they share.
mod alerts;
mod backfill;
mod backups;
mod bulk;
mod check;
mod events;
mod exports;
mod fleet;
mod graph;
mod history;
mod jobs;
mod logs;
mod people;
mod problems;
mod revise;
mod run_pages;
mod runs;
mod status;
mod steps;
mod storage;
mod table;
mod tenants;
mod tokens;
mod upkeep;
mod values;
mod webhooks;

pub use self::args::{AdminToken, ApiArgs, new_secret};
pub use self::auth::Caller;
pub(crate) use self::call::off_thread;
pub use self::oidc::{GroupRole, OidcArgs};
pub(crate) use self::sentry::{Sentries, Sentry};
pub use self::server::serve;
