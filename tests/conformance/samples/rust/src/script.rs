//! Handlers that use steps.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use duely_worker::{
    Child, ChildHandle, Context, Failure, FailureKind, First, Retry, Winner, Worker,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::operations::{Call, Kind, Operation, Step, text_or};
use crate::steered::{TICK, Trace};

type Outcome = Result<Value, Failure>;

pub fn add(worker: Worker) -> Worker {
    worker.handler("exact", exact).handler("script", script)
}

#[derive(Deserialize)]
struct Exact {
    id: i64,
    amount: Box<RawValue>,
    job: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Payment {
    id: i64,
    amount: Box<RawValue>,
}

async fn exact(context: Context, Exact { id, amount, job }: Exact) -> Result<Payment, Failure> {
    let kept = context.run_step("keep", || async move { Ok(Payment { id, amount }) }).await?;
    context.sleep("nap", Duration::from_millis(300)).await?;
    match job {
        Some(job) => context.call("pass", &job, kept).await,
        None => Ok(kept),
    }
}

#[derive(Deserialize)]
struct Input {
    file: Trace,
    ops: Option<Vec<Operation>>,
}

async fn script(context: Context, Input { file, ops }: Input) -> Outcome {
    let token = context.fencing_token().unwrap_or(0);
    file.append(&format!("attempt {} {token}", context.attempt_number()))?;
    let ops = match ops {
        Some(ops) => ops,
        None => serde_json::from_str(&file.read(".ops")?)?,
    };
    let script = Script { context, file, handles: Mutex::default() };
    script.perform_all(&ops).await
}

struct Script {
    context: Context,
    file: Trace,
    handles: Mutex<BTreeMap<String, ChildHandle>>,
}

fn timeout(ms: &Option<u64>) -> Option<Duration> {
    ms.map(Duration::from_millis)
}

fn child(call: &Call) -> Result<Child, Failure> {
    let mut child = Child::of(&call.job).input(&text_or(call.bytes, &call.input))?.key(&call.key);
    for (name, value) in &call.params {
        child = child.param(name, value);
    }
    if let Some(timeout) = timeout(&call.timeout_ms) {
        child = child.timeout(timeout);
    }
    Ok(if call.detached { child.detached() } else { child })
}

impl Script {
    async fn perform_all(&self, ops: &[Operation]) -> Outcome {
        let mut values = Vec::new();
        for op in ops {
            values.push(self.perform(op).await?);
        }
        Ok(values.into())
    }

    /// Boxed, since operations hold others.
    fn perform<'a>(
        &'a self,
        op: &'a Operation,
    ) -> Pin<Box<dyn Future<Output = Outcome> + Send + 'a>> {
        Box::pin(async move {
            let value = self.value_of(&op.kind).await?;
            Ok(if op.length {
                json!(value.as_str().map(|text| text.chars().count()))
            } else {
                value
            })
        })
    }

    async fn value_of(&self, op: &Kind) -> Outcome {
        let context = &self.context;
        let null = |()| Value::Null;
        match op {
            Kind::Step(step) => match &step.retry {
                None => context.run_step(&step.name, || self.work(step)).await,
                Some(retry) => {
                    let backoff = Duration::from_millis(retry.backoff_ms);
                    let retry = Retry::attempts(retry.attempts).backoff(backoff);
                    context.run_step_with(&step.name, retry, || self.work(step)).await
                }
            },
            Kind::Sleep { name, until_ms: Some(until), .. } => context
                .sleep_until(name, UNIX_EPOCH + Duration::from_millis(*until))
                .await
                .map(null),
            Kind::Sleep { name, ms, .. } => {
                context.sleep(name, Duration::from_millis(*ms)).await.map(null)
            }
            Kind::Wait { name, timeout_ms } => context.wait_for(name, timeout(timeout_ms)).await,
            Kind::Approval { name, approval, timeout_ms } => {
                let approvers =
                    context.approval(name, approval.rule(), timeout(timeout_ms)).await?;
                Ok(json!(approvers))
            }
            Kind::Call(call) => context.call_with(&call.name, child(call)?).await,
            Kind::Start(call) => {
                let handle = context.start_with(&call.name, child(call)?).await?;
                let run_id = json!(handle.run_id());
                self.handles.lock().expect("no panic").insert(call.name.clone(), handle);
                Ok(run_id)
            }
            Kind::Result { name } => self.handle(name).result().await,
            Kind::Many { name, job, inputs } => {
                context.call_many::<Value>(name, job, inputs.clone()).await.map(Value::from)
            }
            Kind::First { name, signals, children, approval, timeout_ms } => {
                let first = signals.iter().fold(First::new(), First::signal);
                let first = children.iter().fold(first, |first, it| first.child(&self.handle(it)));
                let first = approval.iter().fold(first, |first, it| first.approval(it.rule()));
                describe(context.first(name, first, timeout(timeout_ms)).await?)
            }
            Kind::All { branches } => {
                let branches: Vec<_> = branches.iter().map(|ops| self.perform_all(ops)).collect();
                context.all(branches).await.map(Value::from)
            }
            Kind::Try { ops, catch } => self.attempt(ops, catch).await,
            Kind::Swallow { ops } => {
                let _ = self.perform_all(ops).await;
                Ok(Value::Null)
            }
            Kind::Gate { gate } => self.pass(gate).await.map(null),
            Kind::Fail { message } => Err(Failure::new(message)),
        }
    }

    fn handle(&self, name: &str) -> ChildHandle {
        self.handles.lock().expect("no panic")[name].clone()
    }

    async fn attempt(&self, ops: &[Operation], catch: &[Operation]) -> Outcome {
        let failure = match self.perform_all(ops).await {
            Ok(values) => return Ok(values),
            Err(failure) => failure,
        };
        let error = match failure.kind() {
            FailureKind::Step => "step",
            FailureKind::Child => "child",
            FailureKind::TimedOut => "timeout",
            FailureKind::Rejected => "rejected",
            FailureKind::Cancelled => return self.perform_all(catch).await.and(Err(failure)),
            _ => return Err(failure),
        };
        self.perform_all(catch).await?;
        Ok(json!({"error": error, "message": failure.to_string()}))
    }

    async fn pass(&self, gate: &str) -> Result<(), Failure> {
        while !self.file.is_told(gate) {
            if self.context.is_cancelled() {
                return Err(Failure::new("stopped"));
            }
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }

    /// A step's function.
    async fn work(&self, step: &Step) -> Outcome {
        let line = format!("run {} ", step.name);
        self.file.append(&format!("{line}{}", self.context.step_key().unwrap_or_default()))?;
        if let Some(gate) = &step.gate {
            self.pass(gate).await?;
        }
        if let Some(inner) = &step.inner {
            self.perform(inner).await?;
        }
        if let Some(fail) = step.fail
            && self.file.read("")?.lines().filter(|it| it.starts_with(&line)).count() <= fail
        {
            let message = format!("{} broke", step.name);
            return Err(if step.permanent {
                Failure::permanent(message)
            } else {
                Failure::new(message)
            });
        }
        Ok(text_or(step.bytes, &step.value))
    }
}

fn describe(winner: Winner) -> Outcome {
    let (kind, name, value) = match winner {
        Winner::Signal { name, data } => ("signal", Some(name), data.read()?),
        Winner::Child { step, result } => ("child", Some(step), result.read()?),
        _ => ("approval", None, Value::Null),
    };
    Ok(json!({"kind": kind, "name": name, "value": value}))
}
