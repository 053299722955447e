import { useLive } from "../api/queries";
import type { Finding } from "../api/types";
import type { Tone } from "../lib/states";
import { href, route } from "../lib/route";
import { jobHref } from "./basics";
import { Notice, errorOf } from "./feedback";

const TONES: Record<string, Tone> = {
  running: "busy",
  dispatching: "busy",
  callback: "busy",
  upstream: "busy",
  sleep: "busy",
  signal: "busy",
  approval: "busy",
  child: "busy",
  collecting: "busy",
  no_event: "idle",
  finished: "idle",
  not_due: "idle",
  no_schedule: "idle",
  schedule_finished: "idle",
  calendar: "idle",
  broken: "bad",
  no_worker: "bad",
  no_handler: "bad",
  silent_worker: "bad",
  worker_refused: "bad",
  old_worker: "bad",
  topic_not_allowed: "bad",
};

/** The page on which each cause can be looked into. */
const PLACES: Record<string, string> = {
  lock: "locks",
  limit: "limits",
  queue_paused: "queues",
  slots_full: "queues",
  no_worker: "queues",
  no_handler: "workers",
  handler_slots: "workers",
  placement: "workers",
  worker_starved: "workers",
  silent_worker: "workers",
  worker_refused: "workers",
  old_worker: "workers",
  approval: "approvals",
  needs: "dependencies",
  no_event: "events",
  topic_not_allowed: "events",
  clock_skew: "workers",
  alert_route: "alerts",
  alerts_undelivered: "alerts",
  late: "latency",
};

function CauseLink({ cause }: { cause: string }) {
  const place = PLACES[cause];
  const isThere = route.useValue().path[0] === place;
  return place && !isThere ? <a href={href([place])}>See {place}</a> : null;
}

/** Leads to what a finding is about, or else to the page for its cause. */
export function FindingLink({ finding }: { finding: Finding }) {
  const { cause, subject_kind: kind, subject } = finding;
  if (!subject) return <CauseLink cause={cause} />;
  if (kind === "job") return <a href={jobHref(subject)}>Open {subject}</a>;
  if (kind === "run") return <a href={href(["runs", subject])}>Open {subject}</a>;
  if (!["queue", "limit", "lock", "worker"].includes(kind)) return <CauseLink cause={cause} />;
  return (
    <a href={href([`${kind}s`], { q: subject })}>
      See {kind} {subject}
    </a>
  );
}

/** The master puts commands and field names in backticks. */
export const Sentence = ({ text }: { text: string }) => (
  <>{text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? <code>{part}</code> : part))}</>
);

/** The master's sentence on what a job or a run waits for. */
export function Why({ subject }: { subject: string }) {
  const query = useLive("Why", { subject });
  const why = query.data;
  if (!why) return <Notice tone="idle" title={errorOf(query)?.message ?? "…"} />;
  const links = (
    <>
      {why.run && why.run !== subject && <a href={href(["runs", why.run])}>Open {why.run}</a>}
      <CauseLink cause={why.cause} />
    </>
  );
  return (
    <Notice
      tone={TONES[why.cause] ?? "warn"}
      title={<Sentence text={why.sentence} />}
      actions={links}
    >
      {why.advice && <Sentence text={why.advice} />}
    </Notice>
  );
}
