//! Calls one master directly, over JSON and over gRPC, as the `duely` command never would.

use std::sync::{Arc, LazyLock, OnceLock};

use duely_harness::http::{self, Response};
use duely_harness::{Node, PATIENCE, eventually};
use prost::Message;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

/// A master, and the headers to send it.
#[derive(Clone)]
pub struct Caller {
    node: Node,
    headers: Vec<(&'static str, String)>,
    channel: Arc<OnceLock<Channel>>,
}

impl Caller {
    pub fn of(node: &Node) -> Caller {
        Caller { node: node.clone(), headers: Vec::new(), channel: Arc::default() }
    }

    pub fn with(&self, name: &'static str, value: &str) -> Caller {
        let mut caller = self.clone();
        caller.headers.retain(|(known, _)| *known != name);
        caller.headers.push((name, value.into()));
        caller
    }

    pub fn holding(&self, token: &str) -> Caller {
        self.with("authorization", &format!("Bearer {token}"))
    }

    #[track_caller]
    pub fn send(&self, verb: &str, path: &str, body: impl AsRef<[u8]>) -> Response {
        let mut headers: Vec<_> = self.headers.iter().map(|(k, v)| (*k, v.as_str())).collect();
        if verb == "POST" && headers.iter().all(|(name, _)| *name != "content-type") {
            headers.push(("content-type", "application/json"));
        }
        http::request(verb, &self.node.url(path), &headers, body.as_ref())
            .unwrap_or_else(|error| panic!("{verb} {path}: {error}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send("POST", path, body.to_string())
    }

    #[track_caller]
    pub fn rpc(&self, method: &str, body: Value) -> Response {
        self.post(&format!("/v1/rpc/{method}"), body)
    }

    /// A method's answer, which must be a success.
    #[track_caller]
    pub fn ok(&self, method: &str, body: Value) -> Value {
        let response = self.rpc(method, body);
        assert_eq!(response.status, 200, "{method}: {}", response.body);
        response.json()
    }

    /// A method's message, which must be a refusal with this code.
    #[track_caller]
    pub fn refusal(&self, method: &str, body: Value, code: &str) -> String {
        let answer = self.rpc(method, body).json();
        assert_eq!(answer["code"], code, "{method}: {answer}");
        text(&answer["message"])
    }

    /// Waits for a leader, and returns its name.
    #[track_caller]
    pub fn leader(&self) -> String {
        eventually("a leader", PATIENCE, || {
            let status = self.rpc("GetStatus", json!({}));
            let name = status.json()["leader"].as_str().filter(|n| !n.is_empty()).map(String::from);
            name.ok_or(status.body)
        })
    }

    /// Creates a job that runs a shell command on request.
    #[track_caller]
    pub fn define(&self, namespace: &str, name: &str, shell: &str) {
        let jobs = json!([{"name": name, "run": {"shell": shell}}]);
        self.ok("Apply", json!({"namespace": namespace, "jobs": jobs}));
    }

    /// Submits a run for now, and returns its id.
    #[track_caller]
    pub fn submit(&self, namespace: &str, job: &str) -> String {
        let answer = self.ok("Submit", json!({"namespace": namespace, "runs": [{"job": job}]}));
        text(&answer["runs"][0]["id"])
    }

    /// Waits for a run to be in a state, such as `SUCCEEDED`.
    #[track_caller]
    pub fn wait_run(&self, namespace: &str, id: &str, state: &str) -> Value {
        eventually(&format!("run {id} to be {state}"), 2 * PATIENCE, || {
            let run = self.rpc("GetRun", json!({"namespace": namespace, "id": id})).json();
            if run["state"] == format!("RUN_STATE_{state}") { Ok(run) } else { Err(run) }
        })
    }

    pub fn channel(&self) -> Channel {
        let endpoint = Endpoint::from_shared(self.node.url("")).unwrap();
        self.channel.get_or_init(|| RUNTIME.block_on(endpoint.connect()).unwrap()).clone()
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        for (name, value) in &self.headers {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        request
    }

    /// Sends one message to a gRPC path, such as `duely.v1.Scheduler/GetRun`.
    pub fn grpc<A: Message + Default + 'static>(
        &self,
        path: &str,
        message: impl Message + 'static,
    ) -> Result<A, Status> {
        let mut client = tonic::client::Grpc::new(self.channel());
        let (path, codec) = (format!("/{path}").parse().unwrap(), tonic_prost::ProstCodec::new());
        RUNTIME.block_on(async {
            client.ready().await.unwrap();
            Ok(client.unary(self.request(message), path, codec).await?.into_inner())
        })
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

/// One field of each element of a list.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let rows = list.as_array().unwrap_or_else(|| panic!("{list} is not a list"));
    rows.iter().map(|row| text(&row[field])).collect()
}
