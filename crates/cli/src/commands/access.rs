//! Namespaces and the audit trail.

use anyhow::{Result, bail};
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1;
use serde_json::json;

use super::pages::pages;
use crate::context::Context;
use crate::out::json::ToJson;
use crate::out::table::cells;
use crate::out::text::{clip, instant};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Namespace {
    /// Create a namespace
    Create(Quotas),
    /// List namespaces
    List,
    /// Change the quotas and the topics that are given, and keep the rest
    Set(Quotas),
    /// Delete a namespace that has no jobs and no unfinished runs
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Quotas {
    name: String,
    /// How many jobs it may have; 0 is the cluster's own limit
    #[arg(long, value_name = "N")]
    max_jobs: Option<u64>,
    /// How many unfinished runs it may have; 0 is the cluster's own limit
    #[arg(long, value_name = "N")]
    max_pending_runs: Option<u64>,
    /// How many runs it may submit in a second; 0 is no limit
    #[arg(long, value_name = "N")]
    max_submit_rate: Option<u32>,
    /// How large its unfinished runs' inputs and parameters may be together, such as 256MiB; 0 is
    /// the cluster's own limit
    #[arg(long, value_name = "SIZE", value_parser = duely_service::parse_size)]
    max_pending_bytes: Option<u64>,
    /// How many queues its jobs and workers may use; 0 is the cluster's default
    #[arg(long, value_name = "N")]
    max_queues: Option<u32>,
    /// The longest that any attempt may run, such as 6h; 0 is no limit
    #[arg(long, value_name = "DURATION", value_parser = attempt_age)]
    max_attempt_age: Option<i64>,
    /// All the Kafka topics that may trigger its jobs; '' allows none
    #[arg(long, value_name = "TOPIC,..", value_delimiter = ',')]
    kafka_topics: Option<Vec<String>>,
}

fn attempt_age(text: &str) -> Result<i64> {
    if text.trim() == "0" { Ok(0) } else { values::duration(text) }
}

impl Namespace {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let all = async || cx.api().list_namespaces(Default::default()).await.map(|l| l.namespaces);
        let find =
            async |name: &str| all().await.map(|all| all.into_iter().find(|n| n.name == name));
        match self {
            Namespace::Create(quotas) => match find(&quotas.name).await? {
                None => quotas.put(cx, v1::Namespace::default(), "created").await,
                Some(_) => bail!("namespace {} exists; `namespace set` changes it", quotas.name),
            },
            Namespace::Set(quotas) => match find(&quotas.name).await? {
                Some(current) => quotas.put(cx, current, "updated").await,
                None => bail!("there is no namespace {}; `namespace create` makes it", quotas.name),
            },
            Namespace::List => {
                let quota = |quota: u64| if quota == 0 { "-".into() } else { quota.to_string() };
                let headings = [
                    "NAMESPACE",
                    "PARTITION",
                    "MAX JOBS",
                    "MAX PENDING",
                    "MAX RATE",
                    "MAX BYTES",
                    "MAX QUEUES",
                    "MAX AGE",
                    "KAFKA TOPICS",
                ];
                cx.list(all().await?, "No namespace is open to this token.", headings, |n| {
                    let [jobs, pending, rate] =
                        [n.max_jobs, n.max_pending_runs, n.max_submit_rate.into()].map(quota);
                    let [bytes, queues] = [n.max_pending_bytes(), n.max_queues().into()].map(quota);
                    let topics = n.kafka_topics.as_ref().map(|topics| topics.names.join(","));
                    let topics = topics.unwrap_or_default();
                    let age =
                        n.max_attempt_age.map(|age| duely_spec::format_duration(age.micros()));
                    let age = age.unwrap_or("-".into());
                    cells![&n.name, n.partition, jobs, pending, rate, bytes, queues, age, topics]
                })
            }
            // An empty name would stand for the current namespace.
            Namespace::Delete { name } if name.is_empty() => bail!("the namespace's name is empty"),
            Namespace::Delete { name } => {
                let request = v1::NamespaceRequest { namespace: name.clone() };
                cx.warn(&cx.api().delete_namespace(request).await?.warnings);
                cx.done(
                    json!({"name": name, "deleted": true}),
                    format!("Namespace {name} is deleted."),
                )
            }
        }
    }
}

impl Quotas {
    async fn put(self, cx: &Context, current: v1::Namespace, done: &str) -> Result<()> {
        let topic_list = |names: Vec<String>| {
            let names = names.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
            v1::TopicList { names: names.map(String::from).collect() }
        };
        let namespace = v1::Namespace {
            name: self.name,
            partition: current.partition,
            max_jobs: self.max_jobs.unwrap_or(current.max_jobs),
            max_pending_runs: self.max_pending_runs.unwrap_or(current.max_pending_runs),
            max_submit_rate: self.max_submit_rate.unwrap_or(current.max_submit_rate),
            max_pending_bytes: self.max_pending_bytes,
            max_queues: self.max_queues,
            max_attempt_age: self.max_attempt_age.map(duely_proto::time::duration),
            kafka_topics: self.kafka_topics.map(topic_list),
        };
        let namespace = cx.api().put_namespace(namespace).await?;
        cx.done(namespace.to_json(), format!("Namespace {} is {done}.", namespace.name))
    }
}

#[derive(clap::Args)]
pub struct Audit {
    /// Only what this user or token did
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this action, such as job.pause, or those that start with this word, such as job
    #[arg(long)]
    action: Option<String>,
    /// Only entries with this text in their subject or detail
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only entries since this long ago, or since this time
    #[arg(long, value_name = "DURATION|TIME", value_parser = values::past)]
    since: Option<i64>,
    /// Only entries until this long ago, or until this time
    #[arg(long, value_name = "DURATION|TIME", value_parser = values::past)]
    until: Option<i64>,
    /// How many entries to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

impl Audit {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let filter = v1::ListAuditRequest {
            actor: self.actor.unwrap_or_default(),
            action: self.action.unwrap_or_default(),
            search: self.search.unwrap_or_default(),
            since: self.since.map(timestamp),
            until: self.until.map(timestamp),
            ..Default::default()
        };
        let unfiltered = filter == Default::default();
        let none = if unfiltered { "The audit trail is empty." } else { "No entries match." };
        let entries = pages(self.limit, async |limit, page| {
            let request = v1::ListAuditRequest { limit, page, ..filter.clone() };
            cx.api().list_audit(request).await.map(|list| (list.entries, list.next_page))
        });
        let headings = ["TIME", "ACTOR", "ACTION", "SUBJECT", "DETAIL"];
        cx.list(entries.await?, none, headings, |entry| {
            let time = format!("{:.0}", instant(entry.time.micros()));
            cells![time, &entry.actor, &entry.action, &entry.subject, clip(&entry.detail, 100)]
        })
    }
}
