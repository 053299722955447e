//! The stand-in for the kubelet of the one node.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use duely_harness::free_port;
use duely_service::Listener;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::api::{Api, list, text};
use super::launch::CAPACITY;
use super::logs;
use super::pod::{Node, Order, Pod};

const PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName%3Dnode";

pub struct Kubelet {
    node: Node,
    /// Also picks the pods' addresses, so that no two tests share one.
    port: u16,
    /// By uid.
    pods: Mutex<BTreeMap<String, UnboundedSender<Order>>>,
    admitted: Mutex<u32>,
}

impl Kubelet {
    pub async fn start(api: &Api, dir: &Path) -> Arc<Kubelet> {
        // A kubelet checks no certificate when it probes.
        let probes = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let probes = probes.pool_max_idle_per_host(0).build().unwrap();
        let node = Node { api: api.clone(), probes, logs: Default::default(), dir: dir.into() };
        let (port, tls) = (free_port(), &api.access.certificates);
        let listener = Listener::bind(format!("127.0.0.1:{port}")).await.unwrap();
        let listener = listener.with_tls(tls.cert().as_ref(), tls.key().as_ref()).unwrap();
        tokio::spawn(listener.serve(logs::router(node.logs.clone()), Default::default()));

        let capacity = BTreeMap::from(CAPACITY);
        let object = json!({
            "metadata": {"name": "node", "labels": {"kubernetes.io/hostname": "node", "kubernetes.io/os": "linux"}},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            },
        });
        api.call(Method::POST, "/api/v1/nodes", &object).await.unwrap();
        let kubelet = Arc::new(Kubelet { node, port, pods: Mutex::default(), admitted: 0.into() });
        let watcher = kubelet.clone();
        tokio::spawn(async move {
            loop {
                // A test may take the API server away for a while.
                let _ = watcher.watch().await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        kubelet
    }

    async fn watch(&self) -> Option<()> {
        let all = self.node.api.get(PODS).await.ok()?;
        let listed = |uid: &str| list(&all["items"]).iter().any(|it| it["metadata"]["uid"] == uid);
        self.pods.lock().unwrap().retain(|uid, _| listed(uid));
        list(&all["items"]).iter().for_each(|pod| self.see(pod));
        let version = text(&all["metadata"]["resourceVersion"]);
        let path = format!("{PODS}&watch=true&resourceVersion={version}");
        let mut events = self.node.api.request(Method::GET, &path).send().await.ok()?;
        let mut unread = Vec::new();
        loop {
            unread.extend(events.chunk().await.ok()??);
            while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                let event: Value = serde_json::from_slice(unread.drain(..=end).as_slice()).ok()?;
                let uid = text(&event["object"]["metadata"]["uid"]);
                match text(&event["type"]) {
                    "ADDED" | "MODIFIED" => self.see(&event["object"]),
                    "DELETED" => drop(self.pods.lock().unwrap().remove(uid)),
                    _ => return None,
                }
            }
        }
    }

    fn see(&self, pod: &Value) {
        let mut pods = self.pods.lock().unwrap();
        let orders = pods.entry(text(&pod["metadata"]["uid"]).into()).or_insert_with(|| {
            let (mut admitted, [high, low]) =
                (self.admitted.lock().unwrap(), self.port.to_be_bytes());
            let ip = format!("127.{high}.{low}.{}", *admitted % 254 + 1);
            *admitted += 1;
            let (sender, orders) = unbounded_channel();
            tokio::spawn(Pod::new(self.node.clone(), pod.clone(), &ip).run(orders));
            sender
        });
        if let Some(grace) = pod["metadata"]["deletionGracePeriodSeconds"].as_u64() {
            let _ = orders.send(Order::Delete(grace.max(1)));
        }
    }

    pub fn order(&self, pod: &Value, order: Order) {
        let pods = self.pods.lock().unwrap();
        let orders = pods.get(text(&pod["metadata"]["uid"])).expect("a pod of the node");
        assert!(orders.send(order).is_ok(), "the pod has been deleted");
    }

    /// Prints the end of each container's log.
    pub fn explain(&self) {
        for ((_, pod, container), log) in self.node.logs.lock().unwrap().iter() {
            let tail = log.as_ref().map_or_else(|it| it.as_bytes().into(), |it| logs::tail(it, 15));
            eprintln!(
                "---- end of the log of {pod}/{container}\n{}",
                String::from_utf8_lossy(&tail)
            );
        }
    }
}
