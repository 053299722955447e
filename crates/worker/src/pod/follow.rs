//! Creating or adopting a task's Job, and following it to its end.

use std::sync::Arc;
use std::time::Duration;

use duely_pods::{CallError, Contents, End, JobApi, Sight, Stage};
use duely_proto::wire::Ending;
use jiff::SignedDuration;
use tokio::time::{Instant, sleep, timeout};

use super::log::Log;
use super::task;
use crate::Failure;
use crate::attempt::{Attempt, Done, HandlerResult, NO_RETRY, PodState};

pub(super) const RETRY: Duration = Duration::from_secs(1);
/// The longest between two looks. Warnings are not watched, so a pod that is starting gets more.
const WHILE_STARTING: Duration = Duration::from_secs(2);
const WHILE_RUNNING: Duration = Duration::from_secs(30);
/// A pod is on its way for this long before anyone is told of it.
const USUAL_DELETION: Duration = Duration::from_secs(2);

pub(super) struct Follower<'a> {
    attempt: &'a Arc<Attempt>,
    job: &'a JobApi,
    /// What the attempt's progress says that it waits for. `duely why` shows it.
    trouble: String,
    /// Since when no container has run.
    starting_since: Option<Instant>,
}

impl<'a> Follower<'a> {
    pub fn new(attempt: &'a Arc<Attempt>, job: &'a JobApi) -> Follower<'a> {
        Follower { attempt, job, trouble: String::new(), starting_since: None }
    }

    /// Ends with the Job, or when the attempt is stopped.
    pub async fn run(&mut self, log: &mut Log) -> HandlerResult {
        let (attempt, mut contents) = (self.attempt, None);
        if attempt.grant.adopts {
            attempt.unless_stopped(self.adopt()).await?;
        } else {
            let read = attempt.unless_stopped(task::contents(attempt)).await?;
            self.create(contents.insert(read)).await?;
        }
        attempt.unless_stopped(self.follow(contents, log)).await
    }

    async fn follow(&mut self, mut contents: Option<Contents>, log: &mut Log) -> HandlerResult {
        let (attempt, job) = (self.attempt, self.job);
        let (mut is_supplied, mut disruption) = (false, None);
        loop {
            let sight = self.look().await;
            disruption = sight.disruption().or(disruption);
            if let Some((pod, container)) = sight.log_source().filter(|_| !log.is_copying()) {
                log.copy(job.log(&pod, &container));
            }
            match sight.stage() {
                Stage::Absent => {
                    attempt.set_pod_state(PodState::Absent);
                    log.wind_up().await;
                    return Err(Failure::new(format!("its {job} was deleted")));
                }
                Stage::Ended(end) => return self.end(end, &sight, disruption, log).await,
                // An init container may run while the task's own waits for the Secret.
                Stage::Starting { .. } | Stage::Running if !is_supplied => {
                    is_supplied = log.is_copying() || self.supply(&sight, &mut contents).await?;
                    continue;
                }
                Stage::Starting { trouble, is_hopeless } => {
                    self.await_start(&sight, trouble, is_hopeless).await?
                }
                Stage::Running => {
                    self.starting_since = None;
                    self.say(String::new());
                }
                Stage::Going => {}
            }
            self.wait(&sight).await;
        }
    }

    /// A stop waits for the answer, or the Job could appear after it was seen to be absent.
    async fn create(&mut self, contents: &Contents) -> Result<(), Failure> {
        let (attempt, job) = (self.attempt, self.job);
        let manifest = task::manifest(attempt, contents)?;
        let mut may_exist = false;
        loop {
            attempt.begin()?;
            attempt.set_pod_state(PodState::MayRun);
            match job.create(&manifest).await {
                Ok(()) => return Ok(()),
                Err(CallError::Unanswered(cause)) => {
                    may_exist = true;
                    self.pause(format!("waiting to create {job}: {cause}")).await;
                }
                Err(refusal) => {
                    let exists = async { Ok(self.look().await.stage() != Stage::Absent) };
                    if may_exist && attempt.unless_stopped(exists).await? {
                        return Ok(());
                    }
                    attempt.set_pod_state(PodState::Absent);
                    let failure = Failure::new(format!("Kubernetes refused {job}: {refusal}"));
                    return Err(Failure { retry: !refusal.is_invalid(), ..failure });
                }
            }
        }
    }

    /// It never creates the Job: whether the task may run again is for the leader to say.
    async fn adopt(&mut self) -> Result<(), Failure> {
        let (attempt, job) = (self.attempt, self.job);
        attempt.begin()?;
        if attempt.grant.cancelled {
            return Err(self.stop(Ending::Killed, None));
        }
        loop {
            let sight = self.look().await;
            match sight.stage() {
                Stage::Absent => {
                    attempt.set_pod_state(PodState::Absent);
                    return Err(
                        self.stop(Ending::Lost, Some(format!("there is no {job} to adopt")))
                    );
                }
                Stage::Going => self.wait(&sight).await,
                _ => break,
            }
        }
        attempt.host.metrics.adopted_pods.inc();
        attempt.remark(&format!("adopted {job}, whose log follows from its start"));
        Ok(())
    }

    /// Makes the Job's Secret, which its creator may have died before. False if it must be repeated.
    async fn supply(
        &mut self,
        sight: &Sight,
        contents: &mut Option<Contents>,
    ) -> Result<bool, Failure> {
        let contents = match contents {
            Some(contents) => contents,
            None => match task::contents(self.attempt).await {
                Ok(read) => contents.insert(read),
                Err(failure) => return Err(self.stop(Ending::Failed, Some(failure.message))),
            },
        };
        let job = self.job;
        match job.supply(sight, contents).await {
            Ok(()) => Ok(true),
            Err(CallError::Unanswered(cause)) => {
                self.pause(format!("waiting to create the Secret of {job}: {cause}")).await;
                Ok(false)
            }
            Err(refusal) => {
                let why = format!("Kubernetes refused the Secret of {job}: {refusal}");
                Err(self.stop(Ending::Failed, Some(why)))
            }
        }
    }

    async fn await_start(
        &mut self,
        sight: &Sight,
        trouble: Option<String>,
        is_hopeless: bool,
    ) -> Result<(), Failure> {
        let (job, limit) = (self.job, self.attempt.host.settings.pod_start_timeout);
        let waited = self.starting_since.get_or_insert_with(Instant::now).elapsed();
        let trouble = match trouble {
            None if waited >= WHILE_STARTING => job.last_warning(sight).await,
            trouble => trouble,
        };
        // A pod that has not started cannot stall.
        self.attempt.touch();
        let cause = trouble.as_deref().unwrap_or("Kubernetes gives no reason");
        let why = if is_hopeless {
            format!("its pod cannot start: {cause}")
        } else if !limit.is_zero() && waited >= limit {
            let limit = SignedDuration::try_from(limit).unwrap_or(SignedDuration::MAX);
            format!("its pod did not start within {limit:#}: {cause}")
        } else {
            let said =
                trouble.map(|cause| format!("waiting for the pod of {job} to start: {cause}"));
            self.say(said.unwrap_or_default());
            return Ok(());
        };
        Err(self.stop(Ending::Failed, Some(why)))
    }

    async fn end(
        &mut self,
        end: End,
        sight: &Sight,
        disruption: Option<String>,
        log: &mut Log,
    ) -> HandlerResult {
        let attempt = self.attempt;
        attempt.set_pod_state(PodState::Finished);
        attempt.lift_limits();
        self.say(String::new());
        match sight.pod_name() {
            Some(_) => log.finish().await,
            None => log.wind_up().await,
        }
        match end {
            End::TimedOut => Err(self.stop(Ending::TimedOut, None)),
            End::Succeeded { output, limit } => {
                if output.is_none() {
                    attempt.remark("the pod was deleted before its result could be read");
                }
                let exit_code = Some(0);
                let result = task::collect(attempt, &output.unwrap_or_default(), limit).await;
                result
                    .map(|done| Done { exit_code, ..done })
                    .map_err(|failure| Failure { exit_code, ..failure })
            }
            End::Failed { cause, exit_code, container } => {
                let own = sight.log_source().map(|(_, container)| container);
                if let Some((pod, other)) =
                    sight.pod_name().zip(container.filter(|it| Some(it) != own.as_ref()))
                {
                    attempt.remark(&format!("the log of container {other} follows"));
                    log.copy(self.job.log(&pod, &other));
                    log.finish().await;
                }
                let failure = match disruption.filter(|_| sight.pod_name().is_none()) {
                    Some(disruption) => Failure::new(format!("its pod was ended: {disruption}")),
                    None if exit_code == Some(NO_RETRY) => {
                        Failure::permanent(format!("{cause}, so no retry"))
                    }
                    None => Failure::new(cause),
                };
                Err(Failure { exit_code, ..failure })
            }
        }
    }

    fn stop(&self, ending: Ending, why: Option<String>) -> Failure {
        self.attempt.stop(ending, why);
        Failure::stopped()
    }

    /// Tries until the API server answers. The pod runs whether or not it can be seen.
    pub async fn look(&mut self) -> Sight {
        loop {
            match self.job.look().await {
                Ok(sight) => return sight,
                Err(cause) => self.pause(format!("waiting to see {}: {cause}", self.job)).await,
            }
        }
    }

    /// Waits until it is time for the next look.
    pub async fn wait(&mut self, sight: &Sight) {
        let (job, stage) = (self.job, sight.stage());
        let longest = match stage {
            Stage::Running => WHILE_RUNNING,
            Stage::Going => USUAL_DELETION,
            _ => WHILE_STARTING,
        };
        if timeout(longest, job.changed(sight)).await.is_err() && stage == Stage::Going {
            self.say(format!("waiting for the pod of {job} to go, after that Job's deletion"));
        }
    }

    /// Waits before a call is made again. That is no stall.
    pub async fn pause(&mut self, trouble: String) {
        self.say(trouble);
        self.attempt.touch();
        sleep(RETRY).await;
    }

    fn say(&mut self, trouble: String) {
        if trouble != self.trouble {
            self.attempt.say_trouble(&trouble);
            self.trouble = trouble;
        }
    }
}
