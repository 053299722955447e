//! One container, as a process in a group of its own.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::api::{now, text};
use super::launch::Waiting;
use super::logs::{self, Log};

/// The pause before anything is tried again. A kubelet's own starts at 10 s.
const BACK_OFF: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 4096;

pub struct Container {
    pub spec: Value,
    pub init: bool,
    pub ready: bool,
    /// The latest run's log, or why there is none.
    pub log: Result<Log, &'static str>,
    /// When to try to start it, or to probe it, next.
    pub due: Instant,
    state: Value,
    last_state: Value,
    starts: u32,
    out_of_memory: bool,
    process: Option<(Child, PathBuf)>,
}

impl Container {
    pub fn new(spec: &Value, init: bool, reason: &'static str) -> Container {
        Container {
            spec: spec.clone(),
            init,
            ready: false,
            log: Err(reason),
            due: Instant::now(),
            state: json!({"waiting": {"reason": reason}}),
            last_state: json!({}),
            starts: 0,
            out_of_memory: false,
            process: None,
        }
    }

    /// An init container that runs beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.init && self.spec["restartPolicy"] == "Always"
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn has_run(&self) -> bool {
        self.starts > 0
    }

    pub fn exit_code(&self) -> Option<i64> {
        self.state["terminated"]["exitCode"].as_i64()
    }

    pub fn wait(&mut self, (reason, message): Waiting) {
        self.state = json!({"waiting": {"reason": reason, "message": message}});
        self.due = Instant::now() + BACK_OFF;
        if self.log.is_err() {
            self.log = Err(reason);
        }
    }

    /// Fails for an image with `missing` in its name.
    pub fn pull(&self) -> Result<(), Waiting> {
        let image = text(&self.spec["image"]);
        let cause = format!("failed to pull and unpack image {image:?}: not found");
        match text(&self.state["waiting"]["reason"]) {
            _ if !image.contains("missing") => Ok(()),
            "ErrImagePull" | "ImagePullBackOff" => {
                let message = format!("Back-off pulling image {image:?}: ErrImagePull: {cause}");
                Err(("ImagePullBackOff", message))
            }
            _ => Err(("ErrImagePull", cause)),
        }
    }

    pub fn start(&mut self, mut command: Command, termination_log: PathBuf) {
        let (reader, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer);
        (self.log, self.starts) = (Ok(logs::record(reader)), self.starts + 1);
        self.state = json!({"running": {"startedAt": now()}});
        match command.process_group(0).spawn() {
            Ok(child) => self.process = Some((child, termination_log)),
            Err(error) => {
                self.end(128, "StartError", &format!("exec: {:?}: {error}", command.get_program()));
            }
        }
    }

    /// Notes the end of the process, if it has come.
    pub async fn reap(&mut self) {
        let Some((child, _)) = &mut self.process else { return };
        let Some(status) = child.try_wait().unwrap() else { return };
        self.kill();
        let (_, termination_log) = self.process.take().unwrap();
        let mut log = self.log.clone().unwrap();
        // A process that left the group can hold the pipe open.
        let _ = tokio::time::timeout(BACK_OFF, log.wait_for(|_| false)).await;
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        let mut message = std::fs::read(termination_log).unwrap_or_default();
        let falls_back = self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError";
        if message.is_empty() && code != 0 && falls_back {
            message = logs::tail(&log, 80);
        }
        let message = &message[message.len().saturating_sub(MAX_MESSAGE_BYTES)..];
        let reason = if code == 0 { "Completed" } else { "Error" };
        let reason = if std::mem::take(&mut self.out_of_memory) { "OOMKilled" } else { reason };
        self.end(code, reason, &String::from_utf8_lossy(message));
    }

    fn end(&mut self, code: i32, reason: &str, message: &str) {
        self.ready = false;
        self.state = json!({"terminated": {
            "exitCode": code,
            "reason": reason,
            "message": message,
            "startedAt": self.state["running"]["startedAt"],
            "finishedAt": now(),
        }});
    }

    /// Has an ended container start again after a pause.
    pub fn back_off(&mut self) {
        self.last_state = self.state.take();
        self.wait(("CrashLoopBackOff", "back-off restarting failed container".into()));
    }

    /// Ends a container that waits, because its pod is over.
    pub fn abandon(&mut self) {
        if self.state.get("waiting").is_some() {
            let message = "The container could not be located when the pod was terminated";
            self.end(137, "ContainerStatusUnknown", message);
        }
    }

    /// As in a container, only the first process gets the signal.
    pub fn terminate(&self) {
        self.pid().inspect(|pid| _ = kill(*pid, Signal::SIGTERM));
    }

    pub fn kill(&self) {
        self.pid().inspect(|pid| _ = killpg(*pid, Signal::SIGKILL));
    }

    pub fn run_out_of_memory(&mut self) {
        self.out_of_memory = self.is_running();
        self.kill();
    }

    fn pid(&self) -> Option<Pid> {
        self.process.as_ref().map(|(child, _)| Pid::from_raw(child.id() as i32))
    }

    pub fn status(&self) -> Value {
        json!({
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "state": self.state,
            "lastState": self.last_state,
            "ready": self.ready || (self.init && self.exit_code() == Some(0)),
            "started": self.is_running(),
            "restartCount": self.starts.saturating_sub(1),
        })
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.kill();
        if let Some((child, _)) = &mut self.process {
            let _ = child.wait();
        }
    }
}
