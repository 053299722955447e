//! Calls to the API server, in plain JSON.

use duely_harness::Certificates;
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

pub const ADMIN_TOKEN: &str = "the-admin-of-one-test";

/// Where the API server is, and how to know it.
#[derive(Clone)]
pub struct Access {
    pub url: String,
    pub certificates: Certificates,
}

impl Access {
    pub fn kubeconfig(&self, namespace: &str, token: &str) -> String {
        let cluster = json!({"server": self.url, "certificate-authority": self.certificates.ca()});
        let context = json!({"cluster": "test", "user": "test", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        });
        config.to_string()
    }
}

/// The admin's client.
#[derive(Clone)]
pub struct Api {
    pub access: Access,
    client: Client,
}

impl Api {
    pub fn new(access: &Access) -> Api {
        duely_service::install_crypto();
        let ca = Certificate::from_pem(&std::fs::read(access.certificates.ca()).unwrap()).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap();
        Api { access: access.clone(), client }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.access.url)).bearer_auth(ADMIN_TOKEN)
    }

    /// The answer, or null if there is no such object.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let kind = match method {
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let mut request = self.request(method, path);
        if !body.is_null() {
            request = request.header("content-type", kind).body(body.to_string());
        }
        let answer = request.send().await.map_err(|error| format!("{path}: {error:?}"))?;
        let status = answer.status();
        let body = answer.text().await.map_err(|error| format!("{path}: {error:?}"))?;
        match serde_json::from_str(&body) {
            Ok(value) if status.is_success() => Ok(value),
            _ if status == StatusCode::NOT_FOUND => Ok(Value::Null),
            _ => Err(format!("{path}: {status}: {body}")),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.call(Method::GET, path, &Value::Null).await
    }
}

/// The items of an array, or none if it is left out.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the empty one if it is left out.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Labels, as a selector.
pub fn selector(labels: &Value) -> String {
    let labels = labels.as_object().into_iter().flatten();
    labels.map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",")
}

/// The time, as the API writes it.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
