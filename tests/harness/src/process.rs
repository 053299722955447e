//! Child processes that a test can harm, and that never outlive it.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{PATIENCE, eventually, lock};

const TAIL_LINES: usize = 40;

/// A running program whose output goes to a file. It is killed when dropped, and the end of its
/// log is printed if the test is failing.
pub struct Process {
    name: String,
    log: PathBuf,
    command: Mutex<Command>,
    child: Mutex<Child>,
    frozen: AtomicBool,
}

impl Process {
    /// Starts the command, appending its output to `<dir>/<name>.log`.
    pub fn spawn(name: &str, mut command: Command, dir: &Path) -> Self {
        let log = dir.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log).expect("a log file");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("a descriptor")).stderr(file);
        let child = Mutex::new(start(&mut command));
        Self { name: name.into(), log, command: Mutex::new(command), child, frozen: false.into() }
    }

    /// The name that it was started under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("a child's status")
    }

    /// Whether it has not ended. A frozen process counts as running.
    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Whether it is between [`stop`](Self::stop) and [`cont`](Self::cont).
    pub fn is_frozen(&self) -> bool {
        self.frozen.load(Ordering::SeqCst)
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill9(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
        self.frozen.store(false, Ordering::SeqCst);
    }

    /// Sends SIGTERM, and does not wait: see [`wait`](Self::wait).
    pub fn term(&self) {
        self.signal(Signal::SIGTERM);
    }

    /// Sends SIGINT, as Ctrl-C does.
    pub fn interrupt(&self) {
        self.signal(Signal::SIGINT);
    }

    /// Freezes it with SIGSTOP.
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        self.frozen.store(true, Ordering::SeqCst);
    }

    /// Thaws it with SIGCONT.
    pub fn cont(&self) {
        self.signal(Signal::SIGCONT);
        self.frozen.store(false, Ordering::SeqCst);
    }

    fn signal(&self, signal: Signal) {
        let mut child = lock(&self.child);
        // The id of a process that has been reaped may be anyone's.
        let ended = child.try_wait().expect("a child's status");
        assert!(ended.is_none(), "cannot send {signal}: {} has ended with {ended:?}", self.name);
        kill(Pid::from_raw(child.id() as i32), signal).expect("a signal to our own child");
    }

    /// Kills it if it is running, and starts the same command again.
    pub fn restart(&self) {
        self.kill9();
        *lock(&self.child) = start(&mut lock(&self.command));
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), PATIENCE, || self.exit_status())
    }

    /// Everything that it has printed, over all restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until it has printed `text`.
    #[track_caller]
    pub fn wait_log(&self, text: &str) {
        eventually(&format!("{} to log {text:?}", self.name), PATIENCE, || {
            self.log().contains(text)
        });
    }

    /// Like [`eventually`], but fails at once if the process ends.
    #[track_caller]
    pub(crate) fn wait_until(&self, what: &str, mut check: impl FnMut() -> bool) {
        eventually(&format!("{} to {what}", self.name), 3 * PATIENCE, || {
            assert!(self.is_running(), "{} ended with {:?}", self.name, self.exit_status());
            check()
        });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let status = self.exit_status().map_or("still running".into(), |status| status.to_string());
        self.kill9();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
            eprintln!("---- end of the log of {} ({status})\n{tail}", self.name);
        }
    }
}

fn start(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

/// What a finished command did.
#[derive(Debug, Clone)]
pub struct Output {
    /// The program and its arguments.
    pub command: String,
    /// The exit code, or -1 after a signal.
    pub code: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Standard output; panics unless the command succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.code == 0, "{self}");
        self.stdout
    }

    /// Standard error; panics unless the command exited with `code`.
    #[track_caller]
    pub fn fails(self, code: i32) -> String {
        assert!(self.code == code, "expected exit code {code}: {self}");
        self.stderr
    }

    /// Standard output as JSON, whatever the exit code.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` exited with {}\n{}{}", self.command, self.code, self.stdout, self.stderr)
    }
}

/// Runs a command to its end with `input` on standard input. One that hangs fails the test.
#[track_caller]
pub fn output(mut command: Command, input: &[u8]) -> Output {
    // Files, unlike pipes, never fill up and are not held open by grandchildren.
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().expect("a file"));
    stdin.write_all(input).and_then(|()| stdin.rewind()).expect("a command's input");
    let copy = |file: &File| file.try_clone().expect("a descriptor");
    let mut child = start(command.stdin(stdin).stdout(copy(&stdout)).stderr(copy(&stderr)));
    let deadline = Instant::now() + 5 * PATIENCE;
    while child.try_wait().expect("a child's status").is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill();
    let code = child.wait().expect("a child's status").code().unwrap_or(-1);
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("a command's output");
        String::from_utf8_lossy(&bytes).into_owned()
    });
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let command = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = Output { command, code, stdout, stderr };
    assert!(Instant::now() < deadline, "killed for taking too long: {output}");
    output
}
