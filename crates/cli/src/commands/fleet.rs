//! Workers, queues, limits and locks.

use anyhow::Result;
use duely_proto::handler_slots::short_name;
use duely_proto::time::Micros;
use duely_proto::v1;
use serde_json::json;

use crate::context::Context;
use crate::out::json::word;
use crate::out::table::{Cell, cells};
use crate::out::text::{count, pairs, relative, span};
use crate::usage::Usage;

pub async fn workers(cx: &Context) -> Result<()> {
    let workers = cx.api().list_workers(Default::default()).await?.workers;
    let headings = ["WORKER", "QUEUE", "STATE", "BUSY", "CLOCK", "JOINED", "HANDLERS", "REMARK"];
    cx.list(workers, "No worker is connected.", headings, |worker| {
        let handlers = worker.handlers.iter().map(|name| {
            match worker.handler_slots.iter().find(|cap| cap.handler == *name) {
                Some(cap) => format!("{}({}/{})", short_name(name), cap.running, cap.slots),
                None => short_name(name).into(),
            }
        });
        let offset = worker.clock_offset.micros();
        let kind = if worker.direct { "direct" } else { "" };
        let pods = match worker.pods_fault.as_str() {
            "" => String::new(),
            fault => format!("runs no pods: {fault}"),
        };
        let remarks = [kind, &pairs(&worker.labels), &worker.reason, &pods].map(str::to_owned);
        cells![
            &worker.name,
            &worker.queue,
            Cell::word(word!(WorkerState, worker.state())),
            format!("{}/{}", worker.running, worker.slots),
            format!("{}{}", if offset < 0 { "" } else { "+" }, span(offset)),
            relative(worker.joined),
            handlers.collect::<Vec<_>>().join(","),
            remarks.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" "),
        ]
    })
}

#[derive(clap::Subcommand)]
pub enum Worker {
    /// Stop a worker as SIGTERM does: it finishes what it can, and the rest runs elsewhere
    Drain {
        /// The worker's name
        name: String,
    },
    /// Change how many attempts a worker runs at once, until it stops; those that run go on
    Slots {
        /// The worker's name
        name: String,
        #[arg(value_name = "N")]
        slots: u32,
    },
}

impl Worker {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let name = match self {
            Worker::Drain { name } => name,
            Worker::Slots { name, slots } => {
                let (namespace, json) = (String::new(), json!({"name": name, "slots": slots}));
                let said = format!("Worker {name} has {}.", count(slots, "slot"));
                cx.api()
                    .set_worker_slots(v1::SetWorkerSlotsRequest { namespace, name, slots })
                    .await?;
                return cx.done(json, said);
            }
        };
        cx.api().drain_worker(v1::NameRequest { name: name.clone(), ..Default::default() }).await?;
        cx.done(json!({"name": name, "state": "draining"}), format!("Worker {name} is draining."))
    }
}

pub async fn queues(cx: &Context) -> Result<()> {
    let queues = cx.api().list_queues(Default::default()).await?.queues;
    let headings = [
        "QUEUE", "STATE", "BACKLOG", "OLDEST", "HELD", "RUNNING", "WORKERS", "FREE", "LAG",
        "REMARK",
    ];
    cx.list(queues, "No queue has had a task or a worker under this leader.", headings, |queue| {
        let remark = match queue.unservable {
            tasks if tasks == 0 || queue.paused => queue.pause_note.clone(),
            tasks => format!("no worker can run {}", count(tasks, "task")),
        };
        cells![
            &queue.name,
            Cell::word(if queue.paused { "paused" } else { "active" }),
            queue.backlog,
            if queue.backlog == 0 { String::new() } else { span(queue.oldest_wait.micros()) },
            queue.held,
            queue.running,
            queue.workers,
            format!("{}/{}", queue.free_slots, queue.slots),
            queue.lag.map_or("unknown".into(), |lag| lag.to_string()),
            remark,
        ]
    })
}

#[derive(clap::Subcommand)]
pub enum Queue {
    /// Start no more of a queue's tasks; those that run go on
    Pause {
        name: String,
        /// Why, for whoever finds it paused
        #[arg(long)]
        note: Option<String>,
    },
    /// Let a queue's tasks start again
    Resume {
        name: String,
        /// Why, for the audit trail
        #[arg(long)]
        note: Option<String>,
    },
}

impl Queue {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let paused = matches!(self, Queue::Pause { .. });
        let (Queue::Pause { name, note } | Queue::Resume { name, note }) = self;
        let note = note.unwrap_or_default();
        let request = v1::PauseRequest { name: name.clone(), note, ..Default::default() };
        let (done, state) = match paused {
            true => (cx.api().pause_queue(request).await?, "paused"),
            false => (cx.api().resume_queue(request).await?, "resumed"),
        };
        cx.warn(&done.warnings);
        cx.done(json!({"name": name, "paused": paused}), format!("Queue {name} is {state}."))
    }
}

#[derive(clap::Subcommand)]
pub enum Limit {
    /// List the limits that are set or in use
    List,
    /// Set how many tasks may hold a limit at once
    Set {
        /// The limit's name, with its parameters filled in, such as encoder/live
        name: String,
        /// A number, where 0 pauses; or `none` to remove the limit
        #[arg(value_parser = limit_value, required_unless_present = "adaptive")]
        value: Option<LimitValue>,
        /// Let it fall when its tasks are throttled or time out, and rise as they succeed; VALUE is
        /// then where it starts [default: where it is, or --min]
        #[arg(long, requires = "max")]
        adaptive: bool,
        /// The lowest that it falls to [default: 1]
        #[arg(long, value_name = "N", requires = "adaptive")]
        min: Option<u32>,
        /// The highest that it rises to
        #[arg(long, value_name = "N", requires = "adaptive")]
        max: Option<u32>,
    },
}

#[derive(Clone)]
pub struct LimitValue(Option<u32>);

fn limit_value(text: &str) -> Result<LimitValue, &'static str> {
    match text.to_lowercase().as_str() {
        "none" | "unlimited" => Ok(LimitValue(None)),
        number => (number.parse().map(|value| LimitValue(Some(value))))
            .map_err(|_| "expected a number from 0, or `none`"),
    }
}

impl Limit {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let shown = |value: Option<u32>| value.map_or("unlimited".into(), |n| n.to_string());
        let Limit::Set { name, value, min, max, .. } = self else {
            let limits = cx.api().list_limits(Default::default()).await?.limits;
            let headings = ["LIMIT", "VALUE", "RUNNING", "WAITING", "ADAPTS"];
            return cx.list(limits, "No limit is set or in use.", headings, |limit| {
                let range = limit.adaptive.map(|it| format!("{} to {}", it.min, it.max));
                let range = range.unwrap_or_default();
                cells![&limit.name, shown(limit.value), limit.running, limit.waiting, range]
            });
        };
        let adaptive = max.map(|max| v1::LimitRange { min: min.unwrap_or(1), max });
        if adaptive.is_some() && matches!(value, Some(LimitValue(None))) {
            return Err(Usage("`none` removes the limit, so it takes no --adaptive".into()).into());
        }
        let value = value.and_then(|LimitValue(value)| value);
        let request =
            v1::SetLimitRequest { name: name.clone(), value, adaptive, ..Default::default() };
        cx.warn(&cx.api().set_limit(request).await?.warnings);
        if let Some(v1::LimitRange { min, max }) = adaptive {
            let json = json!({"name": name, "value": value, "adaptive": {"min": min, "max": max}});
            return cx.done(json, format!("Limit {name} adapts from {min} to {max}."));
        }
        cx.done(json!({"name": name, "value": value}), format!("Limit {name} is {}.", shown(value)))
    }
}

pub async fn locks(cx: &Context) -> Result<()> {
    let v1::ListLocksResponse { locks, total } = cx.api().list_locks(Default::default()).await?;
    if total > locks.len() as u64 {
        cx.warn(&[format!("only {} of {total} locks are listed, by most waiters", locks.len())]);
    }
    let headings = ["LOCK", "RUN", "JOB", "WORKER", "TOKEN", "TAKEN", "WAITING"];
    cx.list(locks, "No lock is held or awaited.", headings, |lock| {
        let v1::Lock { key, run, job, worker, fencing_token, since, waiting } = lock;
        cells![key, run, job, worker, fencing_token, relative(*since), waiting]
    })
}
