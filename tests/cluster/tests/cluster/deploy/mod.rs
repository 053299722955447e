//! What is shipped for deployment, checked as far as it can be without a container engine.

mod autoscaling;
mod chart;
mod compose;
mod connections;
mod in_a_pod;
mod install;
mod kubernetes;
mod rendered;
mod sizes;
mod values;
mod zero;

use std::process::Command;

use duely_harness::{Output, cached, output, repository};
use serde_json::Value;

/// Runs one of the Kubernetes tools from the root of the checkout.
fn tool(name: &str, args: &[&str], input: &str) -> Output {
    let mut command = Command::new(cached("kubernetes/bin").join(name));
    command.current_dir(repository()).args(args);
    output(command, input.as_bytes())
}

/// The chart as the release `duely` in the namespace `duely`.
fn render(values: &Value) -> Output {
    let release = ["template", "duely", "deploy/helm/duely", "--namespace=duely"];
    tool(
        "helm",
        &[&release[..], &["--kube-version=1.34.0", "-f", "-"]].concat(),
        &values.to_string(),
    )
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
