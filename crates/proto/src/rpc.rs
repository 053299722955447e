//! A type for each method of the API, generated from `api.proto`, for clients and masters alike.
//!
//! `for_each_rpc!(callback)` calls the macro `callback` with a row for each method, such as
//! `Apply: apply(ApplyRequest) -> ApplyResponse, IdempotencyUnknown, [namespace], [dry_run];`.
//! A bracket is empty if the request has no such field.

use std::sync::LazyLock;

use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::formats::{FIRST, Fields};
use crate::generated::v1;

include!(concat!(env!("OUT_DIR"), "/for_each_rpc.rs"));

/// A method's `idempotency_level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idempotency {
    /// Sending it twice may have twice the effect.
    IdempotencyUnknown,
    /// It only reads.
    NoSideEffects,
    /// Twice has the effect of once.
    Idempotent,
}

/// A method of the service `duely.v1.Scheduler`.
pub trait Rpc: 'static {
    type Request: Message + Default + Clone + DeserializeOwned + 'static;
    type Response: Message + Default + Serialize + 'static;
    const NAME: &'static str;
    const IDEMPOTENCY: Idempotency;

    /// Whether the request has a `dry_run` that is set.
    fn is_dry_run(request: &Self::Request) -> bool;

    /// Set if the request has fields that an older master would ignore.
    fn newer_fields() -> Option<&'static Fields>;
}

macro_rules! rpcs {
    ($($name:ident: $function:ident($request:ident) -> $response:ident, $level:ident,
       [$($namespace:ident)?], [$($dry_run:ident)?];)*) => {
        /// The names of all methods, in the order of `api.proto`.
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];

        $(
            #[doc = concat!("The method `", stringify!($name), "`.")]
            pub enum $name {}

            impl Rpc for $name {
                type Request = v1::$request;
                type Response = v1::$response;
                const NAME: &'static str = stringify!($name);
                const IDEMPOTENCY: Idempotency = Idempotency::$level;

                fn is_dry_run(_request: &v1::$request) -> bool {
                    $(_request.$dry_run ||)? false
                }

                fn newer_fields() -> Option<&'static Fields> {
                    static FIELDS: LazyLock<Option<Fields>> = LazyLock::new(|| {
                        Fields::of(concat!("duely.v1.", stringify!($request)))
                            .filter(|fields| fields.can_be_newer_than(FIRST))
                    });
                    FIELDS.as_ref()
                }
            }
        )*
    };
}

for_each_rpc!(rpcs);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_has_gained_fields_needs_a_check_of_the_format() {
        assert!(GetRun::newer_fields().is_none());
        assert!(Submit::newer_fields().is_some() && ListRuns::newer_fields().is_some());
        assert!(CancelMany::newer_fields().is_some());
    }

    #[test]
    fn a_method_has_what_the_proto_declares() {
        assert_eq!(GetRun::IDEMPOTENCY, Idempotency::NoSideEffects);
        assert_eq!(PauseJob::IDEMPOTENCY, Idempotency::Idempotent);
        assert_eq!(RetryRun::IDEMPOTENCY, Idempotency::IdempotencyUnknown);
        assert!(Apply::is_dry_run(&v1::ApplyRequest { dry_run: true, ..<_>::default() }));
        assert!(!Apply::is_dry_run(&<_>::default()) && !Submit::is_dry_run(&<_>::default()));
    }
}
