//! JSON in and out.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use super::error::Result;

pub(super) const PREFIX: &str = "/v1/rpc/";

/// Reads a body. It may begin with a byte order mark, and an empty one stands for `{}`.
pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(Status::invalid_argument("the body is UTF-16: send JSON as UTF-8"));
    }
    let bytes = match bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes) {
        blank if blank.trim_ascii().is_empty() => b"{}",
        bytes => bytes,
    };
    let malformed = |cause| Status::invalid_argument(format!("the body is not JSON: {cause}"));
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let (field, cause) = (error.path().to_string(), error.into_inner());
        match field.as_str() {
            _ if !cause.is_data() => malformed(cause),
            "." | "?" => Status::invalid_argument(format!("the body: {cause}")),
            field => Status::invalid_argument(format!("{field}: {cause}")),
        }
    })?;
    reader.end().map_err(malformed)?;
    Ok(value)
}

pub(super) fn answer(value: &impl Serialize) -> Result<Response> {
    let bytes = serde_json::to_vec(value)
        .map_err(|cause| Status::internal(format!("cannot write the answer as JSON: {cause}")))?;
    Ok(([(header::CONTENT_TYPE, "application/json")], bytes).into_response())
}

#[cfg(test)]
mod tests {
    use duely_proto::v1::SubmitRequest;

    use super::*;

    fn refusal(body: &[u8]) -> String {
        parse::<SubmitRequest>(body).unwrap_err().message().into()
    }

    #[test]
    fn a_bom_and_a_blank_body_are_fine() {
        let request: SubmitRequest = parse(b"\xef\xbb\xbf{\"namespace\": \"shop\"}\r\n").unwrap();
        assert_eq!(request.namespace, "shop");
        assert_eq!(parse::<SubmitRequest>(b" \r\n").unwrap(), SubmitRequest::default());
    }

    #[test]
    fn an_error_names_the_field_and_the_cause() {
        for (body, start) in [
            (&br#"{"runs": [{}, {"job": 7}]}"#[..], "runs[1].job: invalid type: integer `7`"),
            (br#"{"runs": [{"delay": "soon"}]}"#, "runs[0].delay: "),
            (br#"{"nmespace": ""}"#, "nmespace: unknown field `nmespace`, expected "),
            (br#"{"runs": ["#, "the body is not JSON: EOF"),
            (br#"{} {}"#, "the body is not JSON: trailing characters"),
            (b"[]", "the body: invalid type: sequence"),
            (b"\xff\xfe{\0}\0", "the body is UTF-16"),
        ] {
            assert!(refusal(body).starts_with(start), "{}", refusal(body));
        }
    }
}
