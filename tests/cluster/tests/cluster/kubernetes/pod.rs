//! The life of one pod on the node.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::api::{Api, list, now, text};
use super::container::Container;
use super::launch::{Launch, Waiting};
use super::logs::Logs;
use super::lookup;

const TICK: Duration = Duration::from_millis(50);
const EVICTED: &str = "The node was low on resource: memory. Threshold quantity: 100Mi.";
const OVERDUE: &str = "Pod was active on the node longer than the specified deadline";

pub enum Order {
    /// With this many seconds of grace.
    Delete(u64),
    Evict,
    RunOutOfMemory,
}

/// What the pods of the node share.
#[derive(Clone)]
pub struct Node {
    pub api: Api,
    pub probes: Client,
    pub logs: Logs,
    pub dir: PathBuf,
}

pub struct Pod {
    node: Node,
    object: Value,
    containers: Vec<Container>,
    began: Instant,
    /// Set once the containers have been asked to stop.
    kill_at: Option<Instant>,
    /// The reason and the message, if the node itself ended the pod.
    failure: Option<(&'static str, &'static str)>,
    deleted: bool,
}

impl Pod {
    pub fn new(node: Node, mut object: Value, ip: &str) -> Pod {
        object["status"] =
            json!({"podIP": ip, "podIPs": [{"ip": ip}], "hostIP": "127.0.0.1", "startTime": now()});
        let [first, main] = ["initContainers", "containers"].map(|it| list(&object["spec"][it]));
        let reason = if first.is_empty() { "ContainerCreating" } else { "PodInitializing" };
        let specs = first.iter().chain(main).enumerate();
        let containers =
            specs.map(|(at, it)| Container::new(it, at < first.len(), reason)).collect();
        let began = Instant::now();
        Pod { node, object, containers, began, kill_at: None, failure: None, deleted: false }
    }

    pub async fn run(mut self, mut orders: UnboundedReceiver<Order>) {
        let path = self.path("pods", &self.object["metadata"]["name"]);
        let (api, uid) = (self.node.api.clone(), self.object["metadata"]["uid"].clone());
        let (mut reported, mut gone) = (Value::Null, false);
        loop {
            self.step().await;
            let status = self.status();
            if status != reported && !gone {
                let patch = json!({"metadata": {"uid": uid}, "status": status});
                match api.call(Method::PATCH, &format!("{path}/status"), &patch).await {
                    Ok(_) => reported = status,
                    Err(error) => {
                        eprintln!("the kubelet cannot report: {error}");
                        tokio::time::sleep(10 * TICK).await;
                    }
                }
            }
            if self.deleted && self.is_over() {
                let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                if gone
                    || (reported == self.status()
                        && api.call(Method::DELETE, &path, &at_once).await.is_ok())
                {
                    return;
                }
            }
            match tokio::time::timeout(TICK, orders.recv()).await {
                Ok(Some(Order::Delete(grace))) => self.delete(grace),
                Ok(Some(Order::Evict)) => self.fail("Evicted", EVICTED, 0),
                Ok(Some(Order::RunOutOfMemory)) => {
                    let main = self.containers.iter_mut().filter(|it| !it.is_sidecar());
                    main.for_each(Container::run_out_of_memory);
                }
                Ok(None) => {
                    // The object is gone, as after a deletion by force.
                    gone = true;
                    self.delete(2);
                    tokio::time::sleep(TICK).await;
                }
                Err(_) => {}
            }
        }
    }

    fn path(&self, kind: &str, name: &Value) -> String {
        let namespace = text(&self.object["metadata"]["namespace"]);
        format!("/api/v1/namespaces/{namespace}/{kind}/{}", text(name))
    }

    fn delete(&mut self, grace: u64) {
        self.deleted = true;
        self.stop(grace);
    }

    fn fail(&mut self, reason: &'static str, message: &'static str, grace: u64) {
        if !self.is_over() {
            self.failure.get_or_insert((reason, message));
            self.stop(grace);
        }
    }

    fn stop(&mut self, grace: u64) {
        if self.kill_at.is_none() && grace > 0 {
            self.containers.iter().for_each(Container::terminate);
        }
        let at = Instant::now() + Duration::from_secs(grace);
        self.kill_at = Some(self.kill_at.map_or(at, |earlier| earlier.min(at)));
    }

    fn is_over(&self) -> bool {
        self.kill_at.is_some() && !self.containers.iter().any(Container::is_running)
    }

    async fn step(&mut self) {
        let spec = &self.object["spec"];
        let grace = spec["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
        let policy = text(&spec["restartPolicy"]).to_owned();
        if spec["activeDeadlineSeconds"]
            .as_u64()
            .is_some_and(|it| self.began.elapsed().as_secs() >= it)
        {
            self.fail("DeadlineExceeded", OVERDUE, grace);
        }
        for container in &mut self.containers {
            container.reap().await;
            let again = container.exit_code().is_some_and(|code| {
                let always = policy == "Always" && !container.init;
                always || container.is_sidecar() || (code != 0 && policy != "Never")
            });
            match self.kill_at {
                Some(at) if at <= Instant::now() => container.kill(),
                None if again => container.back_off(),
                _ => {}
            }
        }
        let all = &self.containers;
        let stuck = all.iter().any(|it| it.init && it.exit_code().is_some_and(|code| code != 0));
        if stuck || all.iter().all(|it| it.init || it.exit_code().is_some()) {
            self.stop(grace);
        }
        if self.is_over() && !stuck {
            self.containers.iter_mut().for_each(Container::abandon);
        }
        for at in 0..self.containers.len() {
            let container = &self.containers[at];
            if container.due > Instant::now() || container.exit_code().is_some() {
                continue;
            }
            if container.is_running() {
                self.probe(at).await;
            } else if self.kill_at.is_none() && self.is_initialized(at) {
                if let Err(waiting) = self.start(at).await {
                    self.containers[at].wait(waiting);
                }
                let (of, container) = (&self.object["metadata"], &self.containers[at]);
                let key = [&of["namespace"], &of["name"], &container.spec["name"]];
                let key = key.map(|name| text(name).to_owned()).into();
                self.node.logs.lock().unwrap().insert(key, container.log.clone());
            }
        }
    }

    /// Whether the init containers before this place have done their part.
    fn is_initialized(&self, place: usize) -> bool {
        let mut first = self.containers[..place].iter().filter(|it| it.init);
        first.all(|it| if it.is_sidecar() { it.has_run() } else { it.exit_code() == Some(0) })
    }

    async fn start(&mut self, at: usize) -> Result<(), Waiting> {
        let creating = |cause| ("ContainerCreating", cause);
        let (api, of) = (&self.node.api, &self.object["metadata"]);
        let namespace = text(&of["namespace"]);
        let sources = lookup::sources(api, namespace).await.map_err(creating)?;
        let root = self.node.dir.join("pods").join(text(&of["uid"]));
        let launch = Launch {
            pod: &self.object,
            sources: &sources,
            root: &root,
            home: &self.node.dir,
            confined: true,
        };
        let spec = lookup::resolve(api, namespace, &self.containers[at].spec).await;
        let spec = &spec.map_err(creating)?;
        launch.mount()?;
        self.containers[at].pull()?;
        let mut command = launch.command(spec)?;
        // No program here would find the token at its usual path.
        if list(&spec["volumeMounts"])
            .iter()
            .any(|it| text(&it["name"]).starts_with("kube-api-access"))
        {
            let account = self.path("serviceaccounts", &self.object["spec"]["serviceAccountName"]);
            let path = format!("{account}/token");
            let token =
                api.call(Method::POST, &path, &json!({"spec": {}})).await.map_err(creating)?;
            let config = api.access.kubeconfig(namespace, text(&token["status"]["token"]));
            std::fs::write(root.join("kubeconfig"), config).unwrap();
            command.env("KUBECONFIG", root.join("kubeconfig"));
        }
        let termination_log = launch.termination_log(spec);
        self.containers[at].start(command, termination_log);
        Ok(())
    }

    /// Only a readiness probe by HTTP is sent. A container with none is ready once it runs.
    async fn probe(&mut self, at: usize) {
        let container = &mut self.containers[at];
        let probe = &container.spec["readinessProbe"];
        let Some(get) = probe.get("httpGet") else {
            container.ready = true;
            return;
        };
        let named = list(&container.spec["ports"]).iter().find(|it| it["name"] == get["port"]);
        let port = named.map_or(&get["port"], |it| &it["containerPort"]);
        let ip = text(&self.object["status"]["podIP"]);
        let url = format!("{}://{ip}:{port}{}", text(&get["scheme"]), text(&get["path"]));
        let seconds = |name: &str| Duration::from_secs(probe[name].as_u64().unwrap_or(1));
        let answer = self.node.probes.get(url).timeout(seconds("timeoutSeconds")).send().await;
        container.ready = answer.is_ok_and(|answer| answer.status().as_u16() < 400);
        container.due =
            Instant::now() + if container.ready { seconds("periodSeconds") } else { 10 * TICK };
    }

    fn status(&self) -> Value {
        let of = |init: bool| self.containers.iter().filter(move |it| it.init == init);
        let succeeded = self.failure.is_none() && of(false).all(|it| it.exit_code() == Some(0));
        let ready = self.kill_at.is_none() && of(false).all(|it| it.ready);
        let mut status = self.object["status"].clone();
        status["phase"] = json!(match self.is_over() {
            true if succeeded => "Succeeded",
            true => "Failed",
            false if of(false).all(Container::has_run) => "Running",
            false => "Pending",
        });
        let condition =
            |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }});
        let mut conditions = vec![
            condition("Initialized", self.is_initialized(self.containers.len())),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ];
        if let Some((reason, message)) = self.failure.filter(|_| self.is_over()) {
            (status["reason"], status["message"]) = (json!(reason), json!(message));
            if reason == "Evicted" {
                conditions.push(json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": message}));
            }
        }
        status["conditions"] = conditions.into();
        status["initContainerStatuses"] = of(true).map(Container::status).collect();
        status["containerStatuses"] = of(false).map(Container::status).collect();
        status
    }
}
