//! The fields of a job's `trigger`.

use duely_proto::v1::job_trigger::Source;
use duely_proto::v1::{Debounce, EventBatch, JobTrigger, KafkaSource, Webhook, WebhookScheme};

use super::record::{Field, Fields, Form, Record, case, field};
use super::values::{BatchSize, Choice, Condition, Exact, Optional, Span, Table, Text};

impl Record for JobTrigger {
    const NAME: &str = "trigger";
    const EXAMPLE: &str = "a mapping such as {event: order.paid} or {job: extract}";
    const ONE_OF: &[&str] = &["event", "webhook", "kafka", "job"];
    const ELSEWHERE: &[(&str, &str)] = &[
        ("on name", "event"),
        ("topic", "kafka: {topic: ...}"),
        ("after", "job"),
        ("condition filter when where", "if"),
    ];
    const FIELDS: &[Field<Self>] = &[
        case!("event" in source, Source::Event: Exact, "The name of the events that start it."),
        case!("webhook" in source, Source::Webhook: Fields<Webhook>, "Signed calls of its URL."),
        case!("kafka" in source, Source::Kafka: Fields<KafkaSource>, "The records of a topic."),
        case!("job" in source, Source::Job: Exact, "The job whose successes start it."),
        field!("if", condition: Condition, "CEL over `event`. If it is false, nothing starts."),
        field!(params: Table, "The run's parameters, each CEL over `event`."),
        field!(debounce: Optional<Fields<Debounce>>, "One run with the last of many events."),
        field!(batch: Optional<Fields<EventBatch>>, "One run with a list of events."),
    ];
}

impl Record for Webhook {
    const NAME: &str = "webhook";
    const EXAMPLE: &str = "a mapping such as {scheme: github, secret: DEPLOY_HOOK}";
    const REQUIRED: &[&str] = &["scheme", "secret"];
    const ELSEWHERE: &[(&str, &str)] = &[("type provider signature", "scheme")];
    const FIELDS: &[Field<Self>] = &[
        field!(scheme: Choice<WebhookScheme>,
            "How calls are signed: by GitHub, or by Standard Webhooks."),
        field!(secret: Text, "The name of the masters' secret that checks the signature."),
    ];
}

impl Record for KafkaSource {
    const NAME: &str = "kafka";
    const EXAMPLE: &str = "a mapping such as {topic: orders}";
    const REQUIRED: &[&str] = &["topic"];
    const FIELDS: &[Field<Self>] =
        &[field!(topic: Text, "A topic that an admin has allowed the namespace to read.")];
}

impl Record for Debounce {
    const NAME: &str = "debounce";
    const EXAMPLE: &str = "a mapping such as {quiet: 30s, max: 5m}";
    const REQUIRED: &[&str] = &["quiet"];
    const ELSEWHERE: &[(&str, &str)] = &[("period wait delay", "quiet"), ("timeout", "max")];
    const FIELDS: &[Field<Self>] = &[
        field!(key: Text, "With {param}. Each key has its own run. Default: one for all events."),
        field!(quiet: Optional<Span>,
            "The run starts once its key has had no event for this long."),
        field!(max: Optional<Span>,
            "The longest wait from the first event. Default: 10 times `quiet`."),
    ];
}

impl Record for EventBatch {
    const NAME: &str = "batch";
    const EXAMPLE: &str = "a mapping such as {size: 100, wait: 1m}";
    const REQUIRED: &[&str] = &["size", "wait"];
    const ELSEWHERE: &[(&str, &str)] = &[("count max max_size", "size"), ("timeout", "wait")];
    const FIELDS: &[Field<Self>] = &[
        field!(key: Text, "With {param}. Each key has its own run. Default: one for all events."),
        field!(size: BatchSize, "The run starts once it has this many events."),
        field!(wait: Optional<Span>, "The longest wait from the first event."),
    ];
}
