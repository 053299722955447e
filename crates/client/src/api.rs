//! One function for each method of the API.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;

use duely_proto::formats::{FIRST, NewerField};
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
        || (request as &dyn Any).downcast_ref().is_some_and(event_has_id)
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

fn event_has_id(request: &v1::EmitRequest) -> bool {
    request.event.as_ref().is_some_and(|event| !event.id.is_empty())
}

/// A field of the request that is of a later format than `known`.
fn newer_field<R: Rpc>(request: &R::Request, known: u32) -> Option<NewerField> {
    // A search would copy the request, and a submission is often large and seldom has such a field.
    let is_plain = |request: &v1::SubmitRequest| {
        request.runs.iter().all(|run| run.tags.is_empty() && run.priority.is_none())
    };
    if (request as &dyn Any).downcast_ref::<v1::SubmitRequest>().is_some_and(is_plain) {
        return None;
    }
    R::newer_fields()?.newer_than(known.max(FIRST), request)
}

/// Whether the answer shows that the request's fields are now in the journal.
fn is_stored(answer: &dyn Any) -> bool {
    let submitted = answer.downcast_ref::<v1::SubmitResponse>();
    answer.is::<v1::EmitResponse>()
        || submitted
            .is_some_and(|it| !it.runs.is_empty() && it.runs.iter().all(|run| !run.duplicate))
}

macro_rules! methods {
    ($($method:ident: $name:ident($request:ident) -> $response:ident, $level:ident,
       [$($namespace:ident)?], [$($dry_run:ident)?];)*) => {
        impl Api<'_> {$(
            #[doc = concat!("Calls `", stringify!($method), "`.")]
            pub async fn $name(self, request: v1::$request) -> Result<v1::$response> {
                let Client { masters, namespace, stored_format } = self.0;
                $(
                    let mut request = request;
                    if request.$namespace.is_empty() {
                        request.$namespace.clone_from(namespace);
                    }
                )?
                // If even the namespace is newer, so is the method, and an older master says so.
                let newer = newer_field::<rpc::$method>(&request, stored_format.load(Relaxed))
                    .filter(|field| field.path != "namespace")
                    // So it does of these, which have no token to ask for the format with.
                    .filter(|_| !stringify!($method).ends_with("SignIn"));
                if let Some(field) = &newer {
                    self.0.check_format(stringify!($method), field.format, &field.path).await?;
                }
                let send = |mut stub: Stub, request| async move { stub.$name(request).await };
                let repeatable = is_repeatable::<rpc::$method>(&request);
                let answer =
                    masters.call(stringify!($method), namespace, repeatable, request, send);
                let answer: v1::$response = answer.await.map_err(explain_unknown_method)?;
                if let Some(field) = newer.filter(|_| is_stored(&answer)) {
                    stored_format.fetch_max(field.format, Relaxed);
                }
                Ok(answer)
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
    fn only_reads_dry_runs_keyed_submissions_and_what_has_an_id_are_repeated() {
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
        let emit = |id: &str| {
            let event = Some(v1::Emission { id: id.into(), ..<_>::default() });
            is_repeatable::<rpc::Emit>(&v1::EmitRequest { event, ..<_>::default() })
        };
        assert!(emit("a") && !emit(""));
        let retry = |dry_run| {
            is_repeatable::<rpc::RetryMany>(&v1::BulkRequest { dry_run, ..<_>::default() })
        };
        assert!(retry(true) && !retry(false));
        assert!(is_repeatable::<rpc::GetRun>(&<_>::default()));
        assert!(!is_repeatable::<rpc::PauseJob>(&<_>::default()));
    }

    #[test]
    fn a_submission_is_checked_only_for_tags_and_a_priority() {
        let newer = |run: crate::NewRun, known| {
            let request = v1::SubmitRequest { runs: vec![run.into()], ..<_>::default() };
            newer_field::<rpc::Submit>(&request, known).map(|field| field.path)
        };
        let plain = || crate::NewRun::of("a").key("k").param("n", 1);
        assert_eq!(newer(plain(), 0), None);
        assert_eq!(newer(plain().tag("team", "a"), 0).as_deref(), Some("runs.tags"));
        assert_eq!(newer(plain().priority(0), FIRST).as_deref(), Some("runs.priority"));
        assert_eq!(newer(plain().priority(0), duely_proto::formats::EVENTS), None);
    }
}
