//! The compose file's masters and workers, as processes.

use std::process::Command;

use duely_harness::{Cluster, PATIENCE, Process, binary, eventually, free_port, output};
use duely_harness::{shared_etcd, shared_kafka};
use serde_json::Value;

use super::{list, text, tool};

fn services() -> Value {
    let config = tool("docker-compose", &["config", "--format", "json"], "").ok();
    serde_json::from_str::<Value>(&config).unwrap()["services"].take()
}

/// A client uses the address that it was given only to ask for the advertised one.
#[test]
fn kafkas_published_port_leads_to_a_listener_that_advertises_it() {
    let kafka = &services()["kafka"];
    let [port] = list(&kafka["ports"]) else { panic!("{kafka}") };
    assert_eq!(port["host_ip"], "127.0.0.1");
    let setting = |name: &str| text(&kafka["environment"][name]).split(',').collect::<Vec<_>>();
    let inside = format!("://:{}", port["target"]);
    let listener = setting("KAFKA_LISTENERS").into_iter().find_map(|it| it.strip_suffix(&inside));
    let (listener, advertised) = (listener.unwrap(), setting("KAFKA_ADVERTISED_LISTENERS"));
    let outside = format!("{listener}://127.0.0.1:{}", text(&port["published"]));
    assert_eq!(advertised, ["PLAINTEXT://kafka:9092", &outside]);
    let protocols = setting("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP");
    assert!(protocols.contains(&&*format!("{listener}:PLAINTEXT")));
}

/// Only what a container engine would map is changed: hosts, ports and the data directory.
#[test]
fn the_compose_files_commands_run_a_scheduled_job() {
    let services = services();
    let cluster = Cluster::new();
    let mut servers = Vec::new();
    let _processes = ["master-1", "master-2", "worker"].map(|name| {
        let address = format!("127.0.0.1:{}", free_port());
        let mapped = |word: &Value| {
            let word = text(word)
                .replace("http://etcd:2379", &shared_etcd())
                .replace("kafka:9092", &shared_kafka());
            let word =
                word.replace("0.0.0.0:7420", &address).replace(&format!("{name}:7420"), &address);
            word.replace("/var/lib/duely", &cluster.data_dir(name).display().to_string())
        };
        let (service, words) = (&services[name], list(&services[name]["command"]));
        let mut command = Command::new(binary(text(&words[0])));
        command.args(words[1..].iter().map(mapped)).current_dir(cluster.dir()).env_clear();
        command.envs(
            service["environment"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name, mapped(value))),
        );
        command.env("PATH", "/usr/bin:/bin").env("DUELY_CLUSTER", cluster.name());
        for port in list(&service["ports"]) {
            assert_eq!(port["host_ip"], "127.0.0.1", "{name} asks for no token");
            servers.push(address.clone());
        }
        Process::spawn(name, command, cluster.dir())
    });
    assert_eq!(servers.len(), 2);
    for server in servers {
        eventually("each master to take the job", PATIENCE, || {
            let apply = cluster.duely_command(&["apply", "-f", "-", "--server", &server]);
            let applied = output(
                apply,
                b"{name: tick, schedule: {every: 1s}, run: {shell: echo tick >> out}}",
            );
            if applied.code == 0 { Ok(()) } else { Err(applied) }
        });
    }
    cluster.wait_lines("out", 2);
}
