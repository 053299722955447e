//! What Duely's programs share. Nothing here knows about jobs.
//!
//! | Need | Start from |
//! |---|---|
//! | flags, `DUELY_*` variables and `--config` | [`parse`], [`parse_in`] |
//! | values such as `1h30m` and `64MiB` | [`parse_duration`], [`parse_size`] |
//! | logs | [`LogArgs::init`], [`Outage`] |
//! | the time | [`now_us`], [`mono_us`] |
//! | to stop on SIGTERM | [`stop_on_signal`] |
//! | a thread to go first, or last | [`be_prompt`], [`give_way`] |
//! | the room that a directory takes | [`dir_size`] |
//! | TLS, as a client or a server | [`install_crypto`] |
//! | a token from a file that may change | [`TokenFile`] |
//! | to call an address that a user chose | [`guarded_network`], [`retry_after`] |
//! | to serve HTTP and gRPC on one port | [`Listener`], [`guard`] |

mod certificate;
mod clock;
mod disk;
mod guard;
mod listener;
mod log;
mod outbound;
mod priority;
mod process;
mod settings;
mod token_file;
mod units;

pub use certificate::{Certificate, CertificateError};
pub use clock::{mono_us, now_us};
pub use disk::{dir_size, each_file};
pub use guard::guard;
pub use listener::{Limits, ListenError, Listener};
pub use log::{LogArgs, LogFormat, Outage};
pub use outbound::{guarded_network, reached_address, retry_after};
pub use priority::{be_prompt, give_way};
pub use process::{hostname, install_crypto, raise_file_limit, stop_on_signal};
pub use settings::{parse, parse_in, parse_in_any, try_parse_from};
pub use token_file::{TokenFile, read_secret};
pub use units::{parse_duration, parse_size};
