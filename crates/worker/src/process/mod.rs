//! The `shell` and `exec` handlers.

mod descendants;
mod dirs;
mod environment;
mod files;
mod guardian;
mod pressure;
mod tag;

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use duely_proto::v1::action::Kind;
use duely_proto::wire::Ending;
use nix::sys::signal::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Child;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

pub(crate) use files::read_file;

use self::descendants::Descendants;
use self::environment::Environment;
use self::files::Files;
use self::guardian::Guardian;
use self::pressure::{Ask, OWN_TEMP, Pressure};
use crate::attempt::{Attempt, HandlerResult, NO_RETRY};
use crate::host::micros;
use crate::{Error, Failure, Settings};

/// How often a process's files and memory are looked at.
const TICK: Duration = Duration::from_millis(100);
/// How long the output is read after the last process was killed. One that could not be killed can
/// keep the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(250);
const READ: usize = 32 << 10;
/// A quicker spawn cannot have waited long for a CPU, so the kernel is not asked.
const SLOW_SPAWN: Duration = Duration::from_millis(1);

/// Keeps other processes of this user from reading the worker's environment and memory.
pub(crate) fn hide_memory() {
    #[cfg(target_os = "linux")]
    if let Err(cause) = nix::sys::prctl::set_dumpable(false) {
        tracing::warn!(%cause, "cannot hide the worker's environment from its jobs");
    }
}

pub(crate) struct Processes {
    guardian: Guardian,
    dirs: Arc<dirs::Dirs>,
    environment: Environment,
    turns: Semaphore,
    pressure: Arc<Pressure>,
}

impl Processes {
    /// `threads` is how many threads start processes.
    pub fn new(settings: &Settings, threads: usize) -> Result<Arc<Processes>, Error> {
        hide_memory();
        Ok(Arc::new(Processes {
            guardian: Guardian::start(&settings.temp_dir())?,
            dirs: Arc::default(),
            environment: Environment::new(settings, std::env::vars_os()),
            turns: Semaphore::new(threads),
            pressure: Pressure::start(settings)?,
        }))
    }

    pub async fn run(self: Arc<Self>, attempt: Arc<Attempt>) -> HandlerResult {
        let since = duely_service::mono_us();
        self.wait_turn().await;
        attempt.waited_for_thread(since);
        // Boxed, so that the many that wait in a burst are small.
        Box::pin(self.run_now(attempt)).await
    }

    /// Lets the processes that have ended be reaped first. A burst would otherwise pile up their
    /// descriptors, and each new process would copy and close them all.
    async fn wait_turn(&self) {
        let _fetching = self.turns.acquire().await;
        tokio::task::yield_now().await;
    }

    async fn run_now(&self, attempt: Arc<Attempt>) -> HandlerResult {
        let mut files = Files::create(&self.dirs, self.guardian.dir(), &attempt).await?;
        let (child, processes, output) = self.spawn(&attempt, &files)?;
        let status = self.attend(&attempt, &mut files, child, processes, output).await;
        if attempt.host.settings.temp_size.is_some() {
            // If it is empty, the attempt's directory can serve another.
            let _ = std::fs::remove_dir(files.path(OWN_TEMP));
        }
        let checkpoint = files.read_checkpoint(&attempt);
        let status =
            status.map_err(|cause| Failure::new(format!("cannot wait for it: {cause}")))?;
        let exit_code = status.code();
        let result = match (exit_code, checkpoint) {
            (Some(0), _) if attempt.is_stopped() => Err(Failure::stopped()),
            (Some(0), Ok(())) => files.collect(&attempt).await,
            (Some(0), Err(failure)) => Err(failure),
            (_, checkpoint) => {
                if let Err(failure) = checkpoint {
                    attempt.remark(&failure.message);
                }
                Err(explain(status))
            }
        };
        result
            .map(|done| crate::attempt::Done { exit_code, ..done })
            .map_err(|failure| Failure { exit_code, ..failure })
    }

    /// Starts the process in a group of its own. Nothing here may need a hook between fork and
    /// exec, which would trade `posix_spawn` for a copy of the worker.
    fn spawn(
        &self,
        attempt: &Arc<Attempt>,
        files: &Files,
    ) -> Result<(Child, Descendants<'_>, Receiver), Failure> {
        let tag = self.guardian.next_tag();
        let mut command = self.environment.command(attempt, files, tag)?;
        let program = command.get_program().to_string_lossy().into_owned();
        let failed =
            |cause: std::io::Error| Failure::new(format!("cannot start {program}: {cause}"));
        let has_own = attempt.grant.action.as_ref().is_some_and(|it| it.env.contains_key("TMPDIR"));
        if attempt.host.settings.temp_size.is_some() && !has_own {
            std::fs::create_dir(files.path(OWN_TEMP)).map_err(failed)?;
            command.env("TMPDIR", files.path(OWN_TEMP));
        }
        // One pipe for both streams keeps their lines in order.
        let (reader, writer) = std::io::pipe().map_err(failed)?;
        let output = Receiver::from_owned_fd(reader.into()).map_err(failed)?;
        command.stdin(Stdio::null()).stderr(writer.try_clone().map_err(failed)?).stdout(writer);
        command.process_group(0);
        self.guardian.revive().map_err(failed)?;
        attempt.begin()?;
        let began = Instant::now();
        let child = tokio::process::Command::from(command).spawn().map_err(failed)?;
        let pid = child.id().expect("nobody has waited for it yet");
        let took = began.elapsed();
        if matches!(attempt.kind(), Some(Kind::Exec(_))) {
            tag.set_limit(pid);
        }
        let group = self.guardian.adopt(pid).map_err(failed)?;
        if let Some(wait) = (took >= SLOW_SPAWN).then(|| run_queue_delay(pid)).flatten() {
            attempt.spawned_after(micros(wait.min(took)));
        }
        Ok((child, Descendants::new(group, tag), output))
    }

    /// Reads the output and watches the process until it ends, and leaves none of its descendants.
    async fn attend(
        &self,
        attempt: &Arc<Attempt>,
        files: &mut Files,
        mut child: Child,
        mut processes: Descendants<'_>,
        mut output: Receiver,
    ) -> std::io::Result<ExitStatus> {
        let mut reading = std::pin::pin!(async {
            let mut buffer = Vec::with_capacity(READ);
            while let Ok(1..) = output.read_buf(&mut buffer).await {
                attempt.write(&buffer);
                buffer.clear();
            }
        });
        let mut tick = interval_at(Instant::now() + TICK, TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let caps = [Some(attempt.grant.memory), attempt.host.settings.max_memory];
        let cap = caps.into_iter().flatten().filter(|cap| *cap > 0).min();
        let (watched, mut asks) = self.pressure.watch(processes.leader(), files.path(""));
        let (mut status, mut read, mut termed, mut killed, mut marked) =
            (None, false, false, false, false);

        // After TERM, the main process's children get the rest of the grace to clean up too.
        while status.is_none() || (termed && !killed && !read) {
            tokio::select! {
                biased;
                () = attempt.stopped(), if !termed => {
                    termed = true;
                    files.announce_stop(attempt);
                    processes.signal(&[Signal::SIGTERM, Signal::SIGCONT]);
                }
                () = attempt.forced(), if termed && !killed => {
                    killed = true;
                    processes.signal(&[Signal::SIGKILL]);
                }
                exit = child.wait(), if status.is_none() => status = Some(exit),
                Some(ask) = asks.recv() => match ask {
                    Ask::Measure(answer) => answer.give(processes.memory(), processes.pids()),
                    Ask::Stop(why) => {
                        attempt.stop(Ending::Failed, Some(why));
                        (termed, killed) = (true, true);
                        processes.signal(&[Signal::SIGKILL]);
                    }
                },
                _ = tick.tick() => {
                    files.watch(attempt);
                    let _ = self.guardian.revive();
                    if !std::mem::replace(&mut marked, true) {
                        prefer_for_oom_kill(processes.leader());
                    }
                    if let Some(cap) = cap.filter(|_| !killed)
                        && let used = processes.memory()
                        && used > cap
                    {
                        let (used, cap) = (used.div_ceil(1 << 20), cap >> 20);
                        let why = format!("used {used} MiB of memory, over its cap of {cap} MiB");
                        attempt.stop(Ending::Failed, Some(why));
                        (termed, killed) = (true, true);
                        processes.signal(&[Signal::SIGKILL]);
                    }
                    processes.keep_up();
                }
                () = &mut reading, if !read => read = true,
            }
        }
        drop(asks);
        let remark = processes.kill().await;
        drop(watched);
        if !read {
            let _ = timeout(LAST_OUTPUT, reading).await;
        }
        if let Some(remark) = remark {
            attempt.remark(&remark);
        }
        status.expect("the loop ends only with a status")
    }
}

/// How long the process has been ready to run, but not running. Only Linux tells.
fn run_queue_delay(pid: u32) -> Option<Duration> {
    let figures = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
    figures.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}

/// Asks the kernel, should memory run out, to kill this process and its later children before the
/// worker.
fn prefer_for_oom_kill(pid: u32) {
    let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
}

fn explain(status: ExitStatus) -> Failure {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(NO_RETRY), _) => Failure::permanent(format!("exit code {NO_RETRY}, so no retry")),
        (Some(code), _) => Failure::new(format!("exit code {code}")),
        (_, Some(Ok(signal))) => Failure::new(format!("killed by {signal}")),
        _ => Failure::new(status),
    }
}
