//! Refusals, as gRPC statuses and as JSON.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use duely_core::{Refusal, RefusalKind, Reply};
use tonic::{Code, Status};

pub(super) type Result<T, E = Status> = std::result::Result<T, E>;

/// A message can quote the request, and has to fit into a gRPC trailer.
const MESSAGE_BYTES: usize = 2_000;

pub(super) fn refused(refusal: Refusal) -> Status {
    let code = match refusal.kind {
        RefusalKind::Invalid => Code::InvalidArgument,
        RefusalKind::NotFound => Code::NotFound,
        RefusalKind::Conflict => Code::Aborted,
        RefusalKind::Precondition => Code::FailedPrecondition,
        RefusalKind::Forbidden => Code::PermissionDenied,
        RefusalKind::Exhausted => Code::ResourceExhausted,
        RefusalKind::NotLeader => Code::Unavailable,
        RefusalKind::Unknown => Code::Unknown,
    };
    Status::new(code, refusal.message)
}

/// The core answered a command with another command's reply.
pub(super) fn unexpected(_: Reply) -> Status {
    Status::internal("the leader gave an answer of the wrong kind")
}

/// The status with its message cut in the middle, where a long quotation would be.
pub(super) fn shortened(status: Status) -> Status {
    let text = status.message();
    if text.len() <= MESSAGE_BYTES {
        return status;
    }
    let head = &text[..text.floor_char_boundary(MESSAGE_BYTES / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - MESSAGE_BYTES / 2)..];
    Status::new(status.code(), format!("{head} ... {tail}"))
}

/// A refusal on a JSON route: `{"code": "not_found", "message": "..."}`.
#[derive(Debug)]
pub(super) struct Problem {
    http: StatusCode,
    status: Status,
}

impl Problem {
    /// For a refusal that HTTP has a more exact status for than gRPC has.
    pub fn new(http: StatusCode, status: Status) -> Problem {
        Problem { http, status }
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Problem {
        Problem { http: meaning(status.code()).1, status }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = shortened(self.status);
        let body =
            serde_json::json!({ "code": meaning(status.code()).0, "message": status.message() });
        let mut response = (self.http, axum::Json(body)).into_response();
        let (name, value) = match status.code() {
            Code::Unauthenticated => (header::WWW_AUTHENTICATE, "Bearer"),
            Code::Unavailable | Code::ResourceExhausted => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

fn meaning(code: Code) -> (&'static str, StatusCode) {
    match code {
        Code::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
        Code::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
        Code::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
        Code::NotFound => ("not_found", StatusCode::NOT_FOUND),
        Code::Unimplemented => ("unimplemented", StatusCode::NOT_FOUND),
        Code::DeadlineExceeded => ("deadline_exceeded", StatusCode::REQUEST_TIMEOUT),
        Code::Aborted | Code::AlreadyExists => ("aborted", StatusCode::CONFLICT),
        Code::FailedPrecondition => ("failed_precondition", StatusCode::CONFLICT),
        Code::OutOfRange => ("out_of_range", StatusCode::PAYLOAD_TOO_LARGE),
        Code::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
        Code::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
        Code::Unknown | Code::Cancelled => ("unknown", StatusCode::BAD_GATEWAY),
        Code::DataLoss => ("data_loss", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Ok | Code::Internal => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_field_and_its_cause() {
        let long = Status::invalid_argument(format!("name: {} is unknown", "é".repeat(50_000)));
        let short = shortened(long);
        assert!(short.message().len() <= MESSAGE_BYTES + 5);
        assert!(short.message().starts_with("name: é") && short.message().ends_with("is unknown"));
    }
}
