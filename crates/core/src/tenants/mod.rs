//! Namespaces: their quotas, their tokens, and the partition that each lives in.

pub(crate) mod access;
pub(crate) mod credentials;
pub(crate) mod namespaces;
pub(crate) mod quotas;
mod rates;
mod steps;
pub(crate) mod tokens;

pub(crate) use rates::SubmitRates;
pub use steps::NamespaceChange;
