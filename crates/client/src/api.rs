//! One function for each method of the API.

use std::any::Any;

use duely_proto::formats::FIRST;
use duely_proto::rpc::{self, Idempotency, Rpc};

use crate::masters::Stub;
use crate::{Client, Code, Error, Result, v1};

/// The API's own methods, as `proto/duely/v1/api.proto` describes them.
///
/// A request with an empty `namespace` gets the client's.
#[derive(Clone, Copy, Debug)]
pub struct Api<'a>(pub(crate) &'a Client);

/// Whether a request may be sent again when its fate is unknown.
fn is_repeatable<R: Rpc>(request: &R::Request) -> bool {
    R::IDEMPOTENCY == Idempotency::NoSideEffects
        || R::is_dry_run(request)
        || (request as &dyn Any).downcast_ref().is_some_and(v1::SubmitRequest::is_keyed)
        || (request as &dyn Any).downcast_ref().is_some_and(has_id)
}

fn has_id(request: &v1::SendSignalRequest) -> bool {
    request.signal.as_ref().is_some_and(|signal| !signal.id.is_empty())
}

fn explain_unknown_method(error: Error) -> Error {
    let Error::Refused { method, code: Code::Unimplemented, message } = error else { return error };
    if !message.contains("is not a method of this master's API") {
        return Error::Refused { method, code: Code::Unimplemented, message };
    }
    let message = format!(
        "{method}: this cluster has a master of an older release, which does not know this method; \
         upgrade the masters"
    );
    Error::Refused { method, code: Code::FailedPrecondition, message }
}

macro_rules! methods {
    ($($method:ident: $name:ident($request:ident) -> $response:ident, $level:ident,
       [$($namespace:ident)?], [$($dry_run:ident)?];)*) => {
        impl Api<'_> {$(
            #[doc = concat!("Calls `", stringify!($method), "`.")]
            pub async fn $name(self, request: v1::$request) -> Result<v1::$response> {
                let Client { masters, namespace } = self.0;
                $(
                    let mut request = request;
                    if request.$namespace.is_empty() {
                        request.$namespace.clone_from(namespace);
                    }
                )?
                // Most methods, `Submit` among them, have no such fields and check nothing.
                // If even the namespace is newer, so is the method, and an older master says so.
                let newer = rpc::$method::newer_fields();
                let newer = newer.and_then(|it| it.newer_than(FIRST, &request));
                if let Some(field) = newer.filter(|field| field.path != "namespace") {
                    self.0.check_format(stringify!($method), field.format, &field.path).await?;
                }
                let send = |mut stub: Stub, request| async move { stub.$name(request).await };
                let repeatable = is_repeatable::<rpc::$method>(&request);
                let answer =
                    masters.call(stringify!($method), namespace, repeatable, request, send);
                answer.await.map_err(explain_unknown_method)
            }
        )*}
    };
}

duely_proto::for_each_rpc!(methods);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_that_the_master_lacks_is_named_with_the_remedy() {
        let explained = |message: &str| {
            let (method, code, message) = ("SendSignal", Code::Unimplemented, message.into());
            explain_unknown_method(Error::Refused { method, code, message })
        };
        let older = explained(r#""SendSignal" is not a method of this master's API"#);
        assert_eq!(older.code(), Some(Code::FailedPrecondition));
        assert!(older.to_string().starts_with("SendSignal: this cluster has a master of an older"));
        assert_eq!(explained("404 from a proxy").code(), Some(Code::Unimplemented));
    }

    #[test]
    fn only_reads_dry_runs_keyed_submissions_and_signals_with_ids_are_repeated() {
        let submit = |keys: [&str; 2]| {
            let runs = keys.map(|key| v1::Submission { key: key.into(), ..<_>::default() }).into();
            is_repeatable::<rpc::Submit>(&v1::SubmitRequest { runs, ..<_>::default() })
        };
        assert!(submit(["a", "b"]) && !submit(["a", ""]));
        let signal = |id: &str| {
            let signal = Some(v1::Signal { id: id.into(), ..<_>::default() });
            is_repeatable::<rpc::SendSignal>(&v1::SendSignalRequest { signal, ..<_>::default() })
        };
        assert!(signal("a") && !signal(""));
        let retry = |dry_run| {
            is_repeatable::<rpc::RetryMany>(&v1::BulkRequest { dry_run, ..<_>::default() })
        };
        assert!(retry(true) && !retry(false));
        assert!(is_repeatable::<rpc::GetRun>(&<_>::default()));
        assert!(!is_repeatable::<rpc::PauseJob>(&<_>::default()));
    }
}
