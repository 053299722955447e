// One event, and what became of it for each job.
import { Search } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { Event as Occurrence, EventEffect, EventSource } from "../../api/types";
import { size } from "../../lib/format";
import { href } from "../../lib/route";
import { word, type Tone } from "../../lib/states";
import { Badge, Card, Facts, JobLink, None, Page, RunLink, When } from "../../ui/basics";
import { Value } from "../../ui/code";
import { Empty, Loaded, Notice } from "../../ui/feedback";
import { Table } from "../../ui/table";
import { Sentence } from "../../ui/why";

const TONES: Record<EventEffect, Tone> = {
  EVENT_EFFECT_UNSPECIFIED: "idle",
  EVENT_EFFECT_STARTED: "good",
  EVENT_EFFECT_JOINED: "busy",
  EVENT_EFFECT_FILTERED: "idle",
  EVENT_EFFECT_ERROR: "bad",
  EVENT_EFFECT_REFUSED: "bad",
};

/** What an event's `name` and its `source_id` are, by its source. */
const LABELS: Record<EventSource, [string, string]> = {
  EVENT_SOURCE_UNSPECIFIED: ["Name", "Sender's id"],
  EVENT_SOURCE_EMIT: ["Name", "Sender's id"],
  EVENT_SOURCE_WEBHOOK: ["Job", "Delivery"],
  EVENT_SOURCE_KAFKA: ["Topic", "Record"],
  EVENT_SOURCE_JOB: ["Job", "Run"],
};

export const EffectBadge = ({ effect }: { effect: EventEffect }) => (
  <Badge tone={TONES[effect]}>{word(effect)}</Badge>
);

export const Reason = ({ text }: { text: string }) => (
  <span class="muted">
    <Sentence text={text} />
  </span>
);

/** For an event with no outcome. */
export const whyNothing = ({ error }: Occurrence) =>
  `It started nothing: ${error || "no job has it as its trigger"}.`;

export function EventPage({ id }: { id: string }) {
  // An event never changes, but history may be a moment behind.
  const query = useLive(
    "ListEvents",
    { id },
    { every: (last) => (last?.events.length ? 600_000 : 1000) },
  );
  return (
    <Page title={id} trail={[<a href={href(["events"])}>Events</a>]}>
      <Loaded query={query}>
        {({ events: [event] }) =>
          event ? (
            <Details event={event} />
          ) : (
            <Empty icon={Search} title="History has no such event">
              <p>Check the namespace. Events leave history after a time.</p>
            </Empty>
          )
        }
      </Loaded>
    </Page>
  );
}

function Details({ event }: { event: Occurrence }) {
  const { source, name, source_id: sourceId, data, data_size: bytes, outcomes } = event;
  const [nameLabel, idLabel] = LABELS[source];
  const isSuccess = source === "EVENT_SOURCE_JOB";
  const isCut = !!data && new TextEncoder().encode(data).length < Number(bytes);
  return (
    <>
      {outcomes.length > 0 ? (
        <Card title="Outcomes">
          <Table
            rows={outcomes}
            id={({ job }) => job}
            columns={[
              { head: "Job", width: 220, cell: ({ job }) => <JobLink name={job} /> },
              {
                head: "Outcome",
                width: 112,
                cell: ({ effect }) => <EffectBadge effect={effect} />,
              },
              {
                head: "Run",
                width: 104,
                cell: ({ run }) => (run ? <RunLink id={run} /> : <None />),
              },
              {
                head: "Reason",
                least: 240,
                cell: ({ reason }) =>
                  reason ? (
                    <span class="prose">
                      <Reason text={reason} />
                    </span>
                  ) : (
                    <None />
                  ),
              },
            ]}
          />
        </Card>
      ) : (
        <Notice tone={event.error ? "bad" : "idle"} title={whyNothing(event)} />
      )}
      <div class="halves">
        <Card title="Details">
          <Facts
            facts={[
              ["Source", word(source)],
              [nameLabel, nameLabel === "Job" ? <JobLink name={name} /> : name],
              [idLabel, isSuccess ? <RunLink id={sourceId} /> : sourceId],
              ["Taken", <When time={event.time} />],
            ]}
          />
        </Card>
        <Card title="Data" note={isCut && `the start of ${size(bytes)}; its runs have all of it`}>
          {data ? (
            <Value text={data} />
          ) : (
            <p class="empty">
              {isSuccess ? `It is the outcome of ${sourceId}.` : "The event has no data."}
            </p>
          )}
        </Card>
      </div>
    </>
  );
}
