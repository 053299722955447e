//! A master that answers submissions from a script.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Response};
use axum::routing::post;
use duely_client::{Code, v1};
use prost::Message;
use tokio::net::TcpListener;

#[derive(Default)]
struct Script {
    failures: VecDeque<Code>,
    submissions: Vec<(HeaderMap, v1::SubmitRequest)>,
}

pub struct Scripted {
    address: String,
    script: Arc<Mutex<Script>>,
}

impl Scripted {
    /// Fails the first submissions with these codes, and accepts the rest.
    pub async fn start(failures: impl Into<VecDeque<Code>>) -> Scripted {
        let (address, listener) = frozen().await;
        let script = Script { failures: failures.into(), ..Default::default() };
        let script = Arc::new(Mutex::new(script));
        let router = axum::Router::new()
            .route("/duely.v1.Scheduler/Submit", post(submit))
            .fallback(async || answer(Code::Unimplemented, Vec::new()))
            .with_state(script.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        Scripted { address, script }
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    pub fn submissions(&self) -> Vec<(HeaderMap, v1::SubmitRequest)> {
        self.script.lock().unwrap().submissions.clone()
    }
}

async fn submit(
    State(script): State<Arc<Mutex<Script>>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response<Body> {
    let mut script = script.lock().unwrap();
    script.submissions.push((headers, v1::SubmitRequest::decode(&body[5..]).unwrap()));
    if let Some(code) = script.failures.pop_front() {
        return answer(code, Vec::new());
    }
    let runs = vec![v1::Submitted { id: "r-1".into(), duplicate: false, run: None }];
    let message = v1::SubmitResponse { runs }.encode_to_vec();
    answer(Code::Ok, [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat())
}

fn answer(code: Code, body: Vec<u8>) -> Response<Body> {
    let response = Response::builder().header("content-type", "application/grpc");
    response.header("grpc-status", code as i32).body(body.into()).unwrap()
}

/// An address that accepts connections and never reads them, as a stopped process's does.
pub async fn frozen() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (listener.local_addr().unwrap().to_string(), listener)
}

pub async fn closed_port() -> String {
    frozen().await.0
}
