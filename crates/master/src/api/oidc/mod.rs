//! Signing people in through an OpenID Connect provider.

mod args;
mod person;
mod provider;

pub use self::args::{GroupRole, OidcArgs};
pub(super) use self::provider::{Provider, state_of};
