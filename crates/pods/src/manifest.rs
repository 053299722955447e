//! The Job that runs a task.

use duely_proto::v1::{Action, Pod};
use serde_json::{Map, Value, json};

/// On a Job whose pod needs a Secret: that Secret's name.
pub(crate) const SECRET_ANNOTATION: &str = "duely/secret";
const INPUT_KEY: &str = "input";
const INPUT_DIR: &str = "/var/run/duely";
const INPUT_VOLUME: &str = "duely-input";
const TERMINATION_LOG: &str = "/dev/termination-log";
/// The account of a pod that names none.
const DEFAULT_ACCOUNT: &str = "default";
/// `restricted` needs a user other than root, and most images name none.
const USER: u32 = 65532;
/// A finished Job that no worker has read stays for a week. Its task would run again without it.
const UNREAD_SECONDS: u32 = 7 * 24 * 3600;

/// What the worker's admin lets jobs use.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    /// Not empty. The first is the default.
    pub namespaces: &'a [String],
    pub service_accounts: &'a [String],
}

impl Bounds<'_> {
    pub fn namespace_of<'a>(&'a self, pod: &'a Pod) -> &'a str {
        if pod.namespace.is_empty() { &self.namespaces[0] } else { &pod.namespace }
    }

    fn check(&self, namespace: &str, spec: &Map<String, Value>) -> Result<(), String> {
        if !self.namespaces.iter().any(|allowed| allowed == namespace) {
            let allowed = self.namespaces.join(", ");
            return Err(format!(
                "run.pod.namespace: {namespace} is not among the worker's --pod-namespace: {allowed}"
            ));
        }
        // Kubernetes still takes the field's old name.
        let named = ["serviceAccountName", "serviceAccount"].map(|field| spec.get(field)?.as_str());
        let is_allowed = |account: &&str| {
            ["", DEFAULT_ACCOUNT].contains(account)
                || self.service_accounts.iter().any(|allowed| allowed == account)
        };
        match named.into_iter().flatten().find(|account| !is_allowed(account)) {
            Some(account) => Err(format!(
                "run.pod: the service account {account} is not among the worker's --pod-service-account"
            )),
            None => Ok(()),
        }
    }
}

/// What reaches a pod through a Secret, and so is not in its Job for all to read.
#[derive(Default)]
pub struct Contents {
    pub input: Vec<u8>,
    /// Each becomes a variable.
    pub secrets: Vec<(String, String)>,
}

impl Contents {
    /// The most that a Kubernetes Secret holds.
    pub const LIMIT: usize = 1 << 20;

    pub fn size(&self) -> usize {
        self.entries().map(|(_, data)| data.len()).sum()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (String, &[u8])> {
        let secrets = self.secrets.iter().map(|(name, value)| (secret_key(name), value.as_bytes()));
        secrets.chain([(INPUT_KEY.to_owned(), &self.input[..])])
    }
}

fn secret_key(name: &str) -> String {
    format!("secret.{name}")
}

pub struct PodTask<'a> {
    /// The Job's name, and one for its Secret that no earlier Job of that name has had.
    pub name: &'a str,
    pub secret_name: &'a str,
    pub action: &'a Action,
    pub pod: &'a Pod,
    pub job: &'a str,
    pub run: &'a str,
    /// Duely's variables, but for those that name files.
    pub variables: Vec<(&'static str, String)>,
    /// The variable that names the file which the task writes.
    pub output_variable: &'static str,
    pub contents: &'a Contents,
    /// Kubernetes keeps it too, for when no worker does.
    pub timeout_seconds: Option<u64>,
}

#[derive(Debug)]
pub struct Manifest(pub(crate) Value);

impl Manifest {
    /// The error names the field that is wrong or out of bounds.
    pub fn new(task: &PodTask, bounds: Bounds) -> Result<Manifest, String> {
        let mut template = template_of(task.pod)?;
        bounds.check(bounds.namespace_of(task.pod), object(&mut template, "spec")?)?;
        let labels = json!({"app.kubernetes.io/managed-by": "duely", "duely/run": task.run});
        let mut annotations = json!({"duely/job": task.job});
        if task.contents.size() > 0 || !task.contents.secrets.is_empty() {
            annotations[SECRET_ANNOTATION] = task.secret_name.into();
        }
        object(object(&mut template, "metadata")?, "labels")?
            .insert("duely/run".into(), task.run.into());
        fill_spec(object(&mut template, "spec")?, task)?;
        let mut spec = json!({
            // Duely retries. These two keep the controller from making a second pod.
            "backoffLimit": 0,
            "podReplacementPolicy": "Failed",
            "ttlSecondsAfterFinished": UNREAD_SECONDS,
            "template": template,
        });
        if let Some(seconds) = task.timeout_seconds {
            spec["activeDeadlineSeconds"] = seconds.into();
        }
        Ok(Manifest(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": task.name, "labels": labels, "annotations": annotations},
            "spec": spec,
        })))
    }
}

/// A template stays as it was written. For an image, this one meets the `restricted` standard.
fn template_of(pod: &Pod) -> Result<Map<String, Value>, String> {
    let parse = |field: &str, text: &str| {
        serde_json::from_str(text).map_err(|cause| format!("run.pod.{field}: {cause}"))
    };
    if !pod.template.is_empty() {
        return parse("template", &pod.template);
    }
    let resources =
        if pod.resources.is_empty() { Map::new() } else { parse("resources", &pod.resources)? };
    let spec = json!({
        "serviceAccountName": pod.service_account,
        "automountServiceAccountToken": !pod.service_account.is_empty(),
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": "task",
            "image": pod.image,
            "command": pod.command,
            "args": pod.args,
            "resources": resources,
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    });
    Ok(Map::from_iter([("spec".into(), spec)]))
}

fn fill_spec(spec: &mut Map<String, Value>, task: &PodTask) -> Result<(), String> {
    let has_input = !task.contents.input.is_empty();
    spec.insert("restartPolicy".into(), "Never".into());
    if has_input {
        let items = [json!({"key": INPUT_KEY, "path": INPUT_KEY})];
        let secret = json!({"secretName": task.secret_name, "items": items});
        list(spec, "volumes")?.push(json!({"name": INPUT_VOLUME, "secret": secret}));
    }
    let container = list(spec, "containers")?.first_mut().and_then(Value::as_object_mut);
    let container = container.ok_or("run.pod.template: it has no container")?;
    if has_input {
        let mount = json!({"name": INPUT_VOLUME, "mountPath": INPUT_DIR, "readOnly": true});
        list(container, "volumeMounts")?.push(mount);
    }
    if !task.action.workdir.is_empty() {
        container.insert("workingDir".into(), task.action.workdir.as_str().into());
    }
    let output = container.get("terminationMessagePath").and_then(Value::as_str);
    let ours = variables(task, output.filter(|path| !path.is_empty()).unwrap_or(TERMINATION_LOG));
    // Ours go first, so that the template's can refer to them.
    let env = list(container, "env")?;
    env.retain(|theirs| ours.iter().all(|ours| ours["name"] != theirs["name"]));
    env.splice(..0, ours);
    Ok(())
}

fn variables(task: &PodTask, output: &str) -> Vec<Value> {
    let input = match task.contents.input.is_empty() {
        true => "/dev/null".into(),
        false => format!("{INPUT_DIR}/{INPUT_KEY}"),
    };
    // Nothing reads a pod's files while it runs, but a script that writes them should not fail.
    let unread = ["DUELY_RESULT_FILE", "DUELY_PROGRESS_FILE", "DUELY_CHECKPOINT_FILE"];
    let files = (unread.map(|name| (name, "/dev/null")).into_iter())
        .chain([("DUELY_INPUT_FILE", &*input), (task.output_variable, output)]);
    // Kubernetes expands `$(NAME)` in a value, and reads `$$` as `$`.
    let text = |(name, value): (&str, &str)| {
        (name.to_owned(), json!({"name": name, "value": value.replace('$', "$$")}))
    };
    let secrets = task.contents.secrets.iter().map(|(name, _)| {
        let key = json!({"name": task.secret_name, "key": secret_key(name)});
        (name.clone(), json!({"name": name, "valueFrom": {"secretKeyRef": key}}))
    });
    let own = task.action.env.iter().map(|(name, value)| text((name, value)));
    let duelys = task.variables.iter().map(|(name, value)| (*name, &**value)).chain(files);
    // Of two with one name, the later stays.
    let by_name: Map<String, Value> = own.chain(secrets).chain(duelys.map(text)).collect();
    by_name.into_iter().map(|(_, variable)| variable).collect()
}

/// The mapping in a field, which is added if it is missing.
fn object<'a>(
    parent: &'a mut Map<String, Value>,
    field: &str,
) -> Result<&'a mut Map<String, Value>, String> {
    let value = present(parent, field, json!({})).as_object_mut();
    value.ok_or_else(|| format!("run.pod.template: {field} must be a mapping"))
}

/// Likewise for a list.
fn list<'a>(parent: &'a mut Map<String, Value>, field: &str) -> Result<&'a mut Vec<Value>, String> {
    let value = present(parent, field, json!([])).as_array_mut();
    value.ok_or_else(|| format!("run.pod.template: {field} must be a list"))
}

fn present<'a>(parent: &'a mut Map<String, Value>, field: &str, empty: Value) -> &'a mut Value {
    let value = parent.entry(field).or_insert(Value::Null);
    if value.is_null() {
        *value = empty;
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(pod: Pod, contents: &Contents) -> Result<Value, String> {
        let action = Action { env: [("MODE".into(), "$(HOME)".into())].into(), ..<_>::default() };
        let task = PodTask {
            name: "d1-1",
            secret_name: "d1-2",
            action: &action,
            pod: &pod,
            job: "report",
            run: "r-1",
            variables: vec![("DUELY_JOB", "report".into())],
            output_variable: "DUELY_RESULT_FILE",
            contents,
            timeout_seconds: None,
        };
        let (namespaces, accounts) = (["jobs".into(), "batch".into()], ["reader".into()]);
        let bounds = Bounds { namespaces: &namespaces, service_accounts: &accounts };
        Manifest::new(&task, bounds).map(|manifest| manifest.0)
    }

    fn with_spec(spec: Value) -> Pod {
        Pod { template: json!({"spec": spec}).to_string(), ..Pod::default() }
    }

    #[test]
    fn a_template_is_kept_and_only_its_first_container_is_told_of_the_task() {
        let env =
            json!([{"name": "DUELY_JOB", "value": "x"}, {"name": "A", "value": "$(DUELY_JOB)"}]);
        let first = json!({"name": "a", "env": env, "terminationMessagePath": "/out", "later": 1});
        let pod = with_spec(json!({"containers": [first, {"name": "b"}], "volumes": null}));
        let contents = Contents { input: b"{}".into(), secrets: vec![("KEY".into(), "s3".into())] };
        let job = job(pod, &contents).unwrap();
        let containers = &job["spec"]["template"]["spec"]["containers"];
        let env = containers[0]["env"].as_array().unwrap();
        let values = |name: &str| {
            Vec::from_iter(env.iter().filter(|it| it["name"] == name).map(|it| it["value"].clone()))
        };
        assert_eq!(values("DUELY_JOB"), ["report"]);
        assert_eq!(values("DUELY_RESULT_FILE"), ["/out"]);
        assert_eq!(values("MODE"), ["$$(HOME)"]);
        assert_eq!(env.last(), Some(&json!({"name": "A", "value": "$(DUELY_JOB)"})));
        assert_eq!((&containers[0]["later"], &containers[1]), (&json!(1), &json!({"name": "b"})));
        assert_eq!(job["metadata"]["annotations"][SECRET_ANNOTATION], "d1-2");
        assert!(!job.to_string().contains("s3"), "{job}");
    }

    #[test]
    fn only_the_named_namespaces_and_accounts_pass_under_either_field() {
        let check = |pod| job(pod, &Contents::default()).map(drop);
        let image = |namespace: &str, account: &str| Pod {
            image: "i".into(),
            namespace: namespace.into(),
            service_account: account.into(),
            ..Pod::default()
        };
        for (namespace, account) in [("", ""), ("batch", "reader"), ("jobs", "default")] {
            assert_eq!(check(image(namespace, account)), Ok(()));
        }
        assert!(
            check(image("kube-system", "")).unwrap_err().contains("--pod-namespace: jobs, batch")
        );
        assert!(check(image("", "admin")).unwrap_err().contains("account admin is not among"));
        for field in ["serviceAccountName", "serviceAccount"] {
            let pod = with_spec(json!({field: "admin", "containers": [{}]}));
            assert!(check(pod).unwrap_err().contains("--pod-service-account"), "{field}");
        }
    }

    #[test]
    fn a_template_of_the_wrong_shape_is_refused_with_its_field() {
        let refusal = |pod| job(pod, &Contents::default()).unwrap_err();
        assert!(
            refusal(with_spec(json!({"containers": [{"env": 3}]}))).ends_with("env must be a list")
        );
        assert!(refusal(with_spec(json!([]))).ends_with("spec must be a mapping"));
        assert!(refusal(with_spec(json!({}))).ends_with("it has no container"));
    }
}
