//! The other objects that a container needs in order to start.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::api::{Api, list, selector, text};
use super::launch::Sources;

pub async fn sources(api: &Api, namespace: &str) -> Result<Sources, String> {
    let mut sources = Sources::new();
    for kind in ["secret", "configmap"] {
        for item in
            list(&api.get(&format!("/api/v1/namespaces/{namespace}/{kind}s")).await?["items"])
        {
            let mut data = BTreeMap::new();
            for (field, encoded) in [("data", kind == "secret"), ("binaryData", true)] {
                for (key, value) in item[field].as_object().into_iter().flatten() {
                    let decoded = encoded.then(|| BASE64_STANDARD.decode(text(value)).unwrap());
                    data.insert(key.clone(), decoded.unwrap_or_else(|| text(value).into()));
                }
            }
            sources.insert((kind, text(&item["metadata"]["name"]).into()), data);
        }
    }
    Ok(sources)
}

/// The container, with the address of one of a Service's pods in each `http://NAME.NAMESPACE.svc:`.
pub async fn resolve(api: &Api, namespace: &str, container: &Value) -> Result<Value, String> {
    let (mut container, path) = (container.to_string(), format!("/api/v1/namespaces/{namespace}"));
    for service in list(&api.get(&format!("{path}/services")).await?["items"]) {
        let url = format!("http://{}.{namespace}.svc:", text(&service["metadata"]["name"]));
        if container.contains(&url) {
            let labels = selector(&service["spec"]["selector"]);
            let pods = api.get(&format!("{path}/pods?labelSelector={labels}")).await?;
            let ip = list(&pods["items"]).iter().find_map(|pod| pod["status"]["podIP"].as_str());
            let ip = ip.ok_or_else(|| format!("{url} has no pod"))?;
            container = container.replace(&url, &format!("http://{ip}:"));
        }
    }
    Ok(serde_json::from_str(&container).unwrap())
}
