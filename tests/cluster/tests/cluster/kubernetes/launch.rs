//! From a container in a pod's spec to the command of a process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use duely_harness::binary;
use serde_json::Value;

use super::api::{list, text};

/// The data of Secrets and ConfigMaps, by `secret` or `configmap` and then by name.
pub type Sources = BTreeMap<(&'static str, String), BTreeMap<String, Vec<u8>>>;

/// The reason and the message of a container that cannot start yet.
pub type Waiting = (&'static str, String);

pub struct Launch<'a> {
    pub pod: &'a Value,
    pub sources: &'a Sources,
    /// The pod's own directory, which gets one for each volume.
    pub root: &'a Path,
    /// The working directory of a container that names none.
    pub home: &'a Path,
    /// Whether it listens only on its own address, so that other pods can have the same port.
    pub confined: bool,
}

impl Launch<'_> {
    /// Writes the files of the pod's Secret and ConfigMap volumes. Any other volume is empty.
    pub fn mount(&self) -> Result<(), Waiting> {
        for volume in list(&self.pod["spec"]["volumes"]) {
            let dir = self.root.join(text(&volume["name"]));
            std::fs::create_dir_all(&dir).unwrap();
            let projected = list(&volume["projected"]["sources"]);
            for source in projected.iter().chain([volume]) {
                for (kind, from) in [("secret", "secret"), ("configmap", "configMap")] {
                    let from = &source[from];
                    // Nothing here publishes the cluster's authority.
                    if from.is_null() || from["name"] == "kube-root-ca.crt" {
                        continue;
                    }
                    let data =
                        self.source(kind, from).map_err(|_| ("ContainerCreating", "".into()))?;
                    for (key, content) in data {
                        let item = list(&from["items"]).iter().find(|item| item["key"] == key);
                        if item.is_some() || from["items"].is_null() {
                            write(&dir.join(item.map_or(&*key, |it| text(&it["path"]))), &content);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Where a container's `terminationMessagePath` is.
    pub fn termination_log(&self, container: &Value) -> PathBuf {
        self.root.join(format!("{}.termination-log", text(&container["name"])))
    }

    /// The container's command, with its own arguments and variables and nothing else.
    pub fn command(&self, container: &Value) -> Result<Command, Waiting> {
        let env = self.env(container).map_err(|cause| ("CreateContainerConfigError", cause))?;
        let places = self.places(container);
        let words = list(&container["command"]).iter().chain(list(&container["args"]));
        let mut words = words.map(|word| relocate(&expand(text(word), &env), &places));
        let program =
            words.next().ok_or(("CreateContainerError", "no command specified".into()))?;
        let ours = ["duely", "duely-master", "duely-worker"].contains(&&*program);
        let mut command = Command::new(if ours { binary(&program) } else { program.into() });
        command.args(words).env_clear();
        command
            .env("PATH", format!("{}:/usr/bin:/bin", binary("duely").parent().unwrap().display()));
        command.env("HOSTNAME", text(&self.pod["metadata"]["name"]));
        command.envs(env.iter().map(|(name, value)| (name, relocate(value, &places))));
        let dir = match container["workingDir"].as_str() {
            None => self.home.into(),
            Some(dir) => match PathBuf::from(relocate(dir, &places)) {
                dir if dir.is_dir() => dir,
                _ => self.root.join("image").join(dir.trim_start_matches('/')),
            },
        };
        std::fs::create_dir_all(&dir).unwrap();
        command.current_dir(dir);
        write(&self.termination_log(container), b"");
        Ok(command)
    }

    /// What the container's paths, and the address of every interface, stand for on this machine.
    fn places(&self, container: &Value) -> Vec<(String, String)> {
        let mounts = list(&container["volumeMounts"]).iter().map(|mount| {
            let mut dir = self.root.join(text(&mount["name"]));
            dir.extend(mount["subPath"].as_str());
            (text(&mount["mountPath"]).trim_end_matches('/'), dir.display().to_string())
        });
        let ip = text(&self.pod["status"]["podIP"]);
        let log = self.termination_log(container).display().to_string();
        let others = [
            (text(&container["terminationMessagePath"]), log),
            // The test's own files stay where they are, under a volume at /tmp too.
            (self.home.to_str().unwrap(), self.home.display().to_string()),
        ];
        let every = ["0.0.0.0", "[::]"].into_iter().filter(|_| self.confined);
        let others = others.into_iter().chain(every.map(|every| (every, ip.into())));
        let places = mounts.chain(others).filter(|(from, _)| !from.is_empty());
        let mut places: Vec<_> = places.map(|(from, to)| (from.to_owned(), to)).collect();
        places.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
        places
    }

    fn source(
        &self,
        kind: &'static str,
        from: &Value,
    ) -> Result<BTreeMap<String, Vec<u8>>, String> {
        let name = from["secretName"].as_str().unwrap_or(text(&from["name"]));
        match self.sources.get(&(kind, name.into())) {
            Some(data) => Ok(data.clone()),
            None if from["optional"] == true => Ok(BTreeMap::new()),
            None => Err(format!("{kind} {name:?} not found")),
        }
    }

    fn env(&self, container: &Value) -> Result<BTreeMap<String, String>, String> {
        let mut env = BTreeMap::new();
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        for all in list(&container["envFrom"]) {
            let data = match all.get("secretRef") {
                Some(from) => self.source("secret", from)?,
                None => self.source("configmap", &all["configMapRef"])?,
            };
            let prefix = text(&all["prefix"]);
            env.extend(data.iter().map(|(key, value)| (format!("{prefix}{key}"), lossy(value))));
        }
        for variable in list(&container["env"]) {
            let from = variable["valueFrom"].as_object().and_then(|from| from.iter().next());
            let value = match from.map(|(how, from)| (how.as_str(), from)) {
                None => expand(text(&variable["value"]), &env),
                Some(("fieldRef", from)) => field(self.pod, text(&from["fieldPath"])),
                Some(("resourceFieldRef", from)) => resource(container, from),
                Some((how, from)) => {
                    let kind = if how == "secretKeyRef" { "secret" } else { "configmap" };
                    let (key, name) = (text(&from["key"]), text(&from["name"]));
                    match self.source(kind, from)?.get(key) {
                        Some(value) => lossy(value),
                        None if from["optional"] == true => continue,
                        None => return Err(format!("couldn't find key {key} in {kind} {name}")),
                    }
                }
            };
            env.insert(text(&variable["name"]).into(), value);
        }
        Ok(env)
    }
}

fn write(path: &Path, content: &[u8]) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// A field such as `metadata.name` or `metadata.labels['a.b']`.
fn field(pod: &Value, path: &str) -> String {
    let (path, key) = path.split_once("['").map_or((path, None), |(path, key)| (path, Some(key)));
    let steps = path.split('.').chain(key.map(|key| key.trim_end_matches("']")));
    text(steps.fold(pod, |value, step| &value[step])).into()
}

/// The node's resources, which stand in for a limit that is not set.
pub const CAPACITY: [(&str, &str); 4] =
    [("cpu", "16"), ("memory", "64Gi"), ("ephemeral-storage", "500Gi"), ("pods", "110")];

fn resource(container: &Value, from: &Value) -> String {
    let (bound, name) = text(&from["resource"]).split_once('.').unwrap();
    let node = CAPACITY.iter().find(|(of, _)| bound == "limits" && *of == name);
    let amount = container["resources"][bound][name].as_str().or(node.map(|(_, all)| *all));
    let divisor = from["divisor"].as_str().filter(|divisor| *divisor != "0").unwrap_or("1");
    (quantity(amount.unwrap_or("0")) / quantity(divisor)).ceil().to_string()
}

/// The number that a quantity such as `250m` or `1Gi` stands for.
pub fn quantity(written: &str) -> f64 {
    let (number, unit) =
        written.split_at(written.find(char::is_alphabetic).unwrap_or(written.len()));
    let base = if unit.ends_with('i') { 1024_f64 } else { 1000. };
    let power = match unit.chars().next() {
        None => 0,
        Some('m') => -1,
        Some(unit) => "KMGTP".find(unit.to_ascii_uppercase()).unwrap() as i32 + 1,
    };
    number.parse::<f64>().unwrap() * base.powi(power)
}

/// Replaces `$(NAME)` where the name is known, and `$$` with `$`.
fn expand(mut rest: &str, env: &BTreeMap<String, String>) -> String {
    let mut done = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        done.push_str(before);
        rest = match after.strip_prefix('(').and_then(|name| name.split_once(')')) {
            Some((name, after)) => {
                done.push_str(env.get(name).unwrap_or(&format!("$({name})")));
                after
            }
            None => {
                done.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    done + rest
}

/// Replaces each place wherever it is a whole path, or the start of one.
fn relocate(mut rest: &str, places: &[(String, String)]) -> String {
    let in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let mut done = String::new();
    while let Some(next) = rest.chars().next() {
        let starts = !done.ends_with(|c| in_name(c) || c == '/');
        let found = places.iter().filter(|_| starts).find_map(|(from, to)| {
            rest.strip_prefix(from).filter(|after| !after.starts_with(in_name)).zip(Some(to))
        });
        rest = match found {
            Some((after, to)) => {
                done.push_str(to);
                after
            }
            None => {
                done.push(next);
                &rest[next.len_utf8()..]
            }
        };
    }
    done
}
