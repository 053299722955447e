//! The table of methods that heads each subject's file.

/// Declares a subject's methods, beside their handlers. gRPC, JSON and the friendly routes all go
/// through these rows, so a method that has none cannot be called.
///
/// A row gives the method's name in `api.proto`, the `Need` that its caller must meet, its
/// destination, its handler, and then any settings of `Method`, such as `body_limit(..)`.
///
/// | Destination | Who answers |
/// |---|---|
/// | `leader` | The leader of the request's namespace. |
/// | `local` | The master that was asked, for the request's namespace. |
/// | `attempt` | The leader of the run that the attempt's token names. |
/// | `directory` | The leader of partition 0, which holds the namespaces and the tokens. |
/// | `here` | The master that was asked. |
macro_rules! methods {
    (@leader) => {
        |request| Ok($crate::api::method::Destination::leader(&mut request.namespace))
    };
    (@local) => {
        |request| Ok($crate::api::method::Destination::local(&mut request.namespace))
    };
    (@attempt) => {
        |request| $crate::api::method::Destination::of_attempt(&request.token)
    };
    (@directory) => {
        |_| Ok($crate::api::method::Destination::Partition(0))
    };
    (@here) => {
        |_| Ok($crate::api::method::Destination::Here)
    };
    ($($name:ident: $need:ident, $destination:ident, $serve:ident
       $(, $setting:ident($value:expr))*;)*) => {
        $(
            #[allow(non_upper_case_globals, reason = "named as in api.proto")]
            pub(super) static $name: $crate::api::method::Method<duely_proto::rpc::$name> =
                $crate::api::method::Method::<duely_proto::rpc::$name>::new(
                    $crate::api::auth::Need::$need,
                    methods!(@$destination),
                    |call, request| Box::pin($serve(call, request)),
                )$(.$setting($value))*;
        )*
        pub(super) static METHODS: &[&dyn $crate::api::endpoint::Endpoint] = &[$(&$name),*];
    };
}
pub(super) use methods;
