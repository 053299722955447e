// What starts a job besides its schedule, and what its runs wait for.
import type { Debounce, EventBatch, Job } from "../../api/types";
import { plural, span, spanOf } from "../../lib/format";
import { href } from "../../lib/route";
import { Card, Facts, JobLink } from "../../ui/basics";
import { Action } from "../../ui/controls";
import { Table } from "../../ui/table";
import { emit } from "../events/emit";

const forEach = (key: string) => (key ? `, for each ${key}` : "");

function debounceWords({ key, quiet, max }: Debounce) {
  const most = max ? spanOf(max) : 10 * spanOf(quiet);
  return `once quiet for ${span(spanOf(quiet))}, or after ${span(most)}${forEach(key)}`;
}

const batchWords = ({ key, size, wait }: EventBatch) =>
  `at ${plural(size, "event")}, or after ${span(spanOf(wait))}${forEach(key)}`;

/** Under the address, and any prefix, by which this page reached the master. */
const webhookUrl = ({ namespace, name }: Job) =>
  new URL(`v1/hooks/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`, location.href)
    .href;

export function Trigger({ job }: { job: Job }) {
  const trigger = job.spec?.trigger;
  if (!trigger) return null;
  const { event, webhook, kafka, condition, debounce, batch } = trigger;
  const params = Object.entries(trigger.params).map(([name, value]) => `${name}: ${value}`);
  const scheme = webhook?.scheme === "WEBHOOK_SCHEME_GITHUB" ? "GitHub" : "Standard Webhooks";
  const tools = (
    <>
      <a href={href(["events"], { job: job.name })}>See its events</a>
      {event && (
        <Action kind="small" onClick={() => emit(event)}>
          Emit the event
        </Action>
      )}
    </>
  );
  return (
    <Card title="Trigger" tools={tools}>
      <Facts
        facts={[
          ["Event", event],
          ["Webhook URL", webhook && <code>{webhookUrl(job)}</code>],
          ["Signature", webhook && `${scheme}, with the secret named ${webhook.secret}`],
          ["Kafka topic", kafka?.topic],
          ["Success of", trigger.job && <JobLink name={trigger.job} />],
          ["If", condition && <code>{condition}</code>],
          ["Parameters", params.length > 0 && <code>{params.join("\n")}</code>],
          ["Debounce", debounce && debounceWords(debounce)],
          ["Batch", batch && batchWords(batch)],
        ]}
      />
    </Card>
  );
}

export function Needs({ job: { name, spec } }: { job: Job }) {
  if (!spec?.needs.length) return null;
  const { needs, needs_timeout: timeout } = spec;
  return (
    <Card
      title="Needs"
      note={
        timeout ? `A run waits for up to ${span(spanOf(timeout))}.` : "A run waits with no limit."
      }
      tools={<a href={href(["dependencies"], { job: name, chosen: name })}>See the graph</a>}
    >
      <Table
        rows={needs}
        id={(need) => `${need.job} ${need.same}`}
        columns={[
          { head: "A successful run of", cell: (need) => <JobLink name={need.job} /> },
          { head: "With the same", cell: (need) => need.same || "day" },
        ]}
      />
    </Card>
  );
}
