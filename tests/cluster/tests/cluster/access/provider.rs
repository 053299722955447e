//! An identity provider that vouches for whatever a test wants, wrong claims too. The console's
//! tests sign in at a real one.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use duely_harness::http::{Response, Server};
use duely_harness::{Cluster, Node, Proxy, now_ms};
use reqwest::Url;
use ring::hmac;
use serde_json::{Value, json};

use super::guarded;
use crate::api::caller::{Caller, text};

pub const CLIENT_SECRET: &str = "the-client-s-secret-of-this-test-alone";

pub struct Provider {
    _server: Server,
    pub proxy: Proxy,
}

pub fn query(url: &str) -> HashMap<String, String> {
    Url::parse(url).unwrap().query_pairs().into_owned().collect()
}

impl Provider {
    /// A code is the ID token that it is traded for.
    pub fn start() -> Provider {
        let server = Server::start(|_, request| {
            let issuer = format!("http://{}", request.header("host").unwrap());
            let answer = match request.path.as_str() {
                "/keys" => json!({"keys": []}),
                "/token" => {
                    let code = &query(&format!("{issuer}?{}", request.body))["code"];
                    json!({"access_token": "a", "token_type": "bearer", "id_token": code})
                }
                _ => json!({
                    "issuer": issuer,
                    "authorization_endpoint": format!("{issuer}/authorize"),
                    "token_endpoint": format!("{issuer}/token"),
                    "jwks_uri": format!("{issuer}/keys"),
                    "response_types_supported": ["code"],
                    "subject_types_supported": ["public"],
                    "id_token_signing_alg_values_supported": ["HS256"],
                }),
            };
            Response::new(200, &answer.to_string()).with_header("content-type", "application/json")
        });
        let proxy = Proxy::to(server.url("").trim_start_matches("http://"));
        Provider { _server: server, proxy }
    }

    pub fn master(&self, cluster: &Cluster, name: &str, extra: &[&str]) -> Node {
        let (issuer, secret) = (self.proxy.url(), cluster.write("client.secret", CLIENT_SECRET));
        let flags = [
            ["--oidc-issuer", &issuer],
            ["--oidc-client-id", "duely"],
            ["--oidc-client-secret-file", &secret],
            ["--public-url", "https://jobs.example"],
        ];
        guarded(cluster, name, &[flags.as_flattened(), extra].concat())
    }

    /// The code for a browser that came with this URL: ann's, with `changes` to her claims.
    pub fn code(&self, url: &str, changes: Value, key: &str) -> String {
        let now = now_ms() / 1000;
        let mut claims = json!({
            "iss": self.proxy.url(), "aud": "duely", "sub": "1", "iat": now, "exp": now + 600,
            "nonce": query(url)["nonce"], "email": "ann@example.com",
        });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let parts = [json!({"alg": "HS256"}), claims].map(|part| BASE64.encode(part.to_string()));
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        let signed = parts.join(".");
        format!("{signed}.{}", BASE64.encode(hmac::sign(&key, signed.as_bytes())))
    }

    /// Begins a sign-in, and gives the request that would finish it.
    pub fn begin(&self, api: &Caller, changes: Value, key: &str) -> Value {
        let begun = api.ok("BeginSignIn", json!({"loopback_port": 4000}));
        json!({"code": self.code(&text(&begun["url"]), changes, key), "verifier": begun["verifier"]})
    }

    /// Gives the session's secret.
    pub fn sign_in(&self, api: &Caller, claims: Value) -> String {
        text(&api.ok("FinishSignIn", self.begin(api, claims, CLIENT_SECRET))["secret"])
    }
}
