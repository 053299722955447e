import { Ban, Flag, RotateCcw, Send } from "lucide-preact";
import type { VNode } from "preact";
import { useLive } from "../../api/queries";
import type { Run } from "../../api/types";
import { clock, count, dateTime, instantOf } from "../../lib/format";
import { href, setQuery, useQueryString } from "../../lib/route";
import { isLive, toneOf, word } from "../../lib/states";
import {
  Ago,
  Badge,
  Card,
  EventLink,
  Facts,
  JobLink,
  Page,
  RunLink,
  Stat,
  StateBadge,
  When,
} from "../../ui/basics";
import { Value } from "../../ui/code";
import { Action } from "../../ui/controls";
import { Loaded, Notice } from "../../ui/feedback";
import { Why } from "../../ui/why";
import { Duration, Late } from "../runs";
import { cancelRun, mark, retryRun, sendSignal } from "./actions";
import { StepGraph } from "./graph";
import { Logs } from "./logs";
import { Steps } from "./steps";
import { Tasks, useTask } from "./tasks";
import { Timeline } from "./timeline";

/** Each answer has the whole input and result, so a run with more than this is polled seldom. */
const LARGE_CHARACTERS = 500_000;

/** A finished run is still watched, since someone may retry it. */
function pollInterval(run?: Run) {
  const interval = run && !isLive(run.state) ? 3000 : 1000;
  return run && run.input.length + run.result.length > LARGE_CHARACTERS ? 10 * interval : interval;
}

export function RunPage({ id }: { id: string }) {
  const run = useLive("GetRun", { id }, { every: pollInterval });
  return <Loaded query={run}>{(run) => <Details run={run} />}</Loaded>;
}

function Details({ run }: { run: Run }) {
  const { id, stages } = run;
  const query = useQueryString();
  const task = useTask(run, query.task);
  const live = isLive(run.state);
  const pipeline = stages.some((stage) => stage.name);
  const many =
    pipeline || stages.some(({ mode }) => mode !== "MODE_SINGLE" && mode !== "MODE_UNSPECIFIED");
  const step = query.step ?? query.task?.split("/")[0];
  const actions = (
    <>
      {live && (
        <Action icon={Send} onClick={() => sendSignal(id)}>
          Signal
        </Action>
      )}
      <Action icon={Flag} onClick={() => mark(id)}>
        Mark
      </Action>
      {live && (
        <Action kind="danger" icon={Ban} onClick={() => cancelRun(id)}>
          Cancel
        </Action>
      )}
      {!live && run.state !== "RUN_STATE_SUCCEEDED" && (
        <Action kind="primary" icon={RotateCcw} onClick={() => retryRun(id)}>
          Retry
        </Action>
      )}
    </>
  );
  function chooseStep(name: string) {
    const stage = stages.find((stage) => stage.name === name);
    const single = stage?.mode === "MODE_SINGLE" || stage?.mode === "MODE_UNSPECIFIED";
    const chosen = name === step ? undefined : name;
    setQuery({ step: chosen, task: single ? chosen : undefined, page: undefined });
  }
  return (
    <Page
      title={id}
      trail={[<a href={href(["runs"])}>Runs</a>, <JobLink name={run.job} />]}
      badges={
        <>
          <StateBadge state={run.state} />
          {run.late && (
            <Badge tone="warn" title="It was unfinished at its deadline">
              late
            </Badge>
          )}
        </>
      }
      actions={actions}
    >
      {live ? <Why subject={id} /> : <Ending run={run} />}
      <Figures run={run} />
      <Upstream run={run} />
      <Steps run={run}>
        {pipeline && <StepGraph steps={stages} chosen={step} onChoose={chooseStep} />}
      </Steps>
      {many && (
        <Tasks
          run={run}
          task={task}
          stage={pipeline ? stages.findIndex(({ name }) => name === step) : 0}
        />
      )}
      <Timeline run={run} task={task} many={many} />
      <Logs key={query.task} run={run} task={query.task} many={many} />
      <Values run={run} />
    </Page>
  );
}

function Ending({ run }: { run: Run }) {
  if (run.state === "RUN_STATE_SUCCEEDED" && !run.reason) return null;
  return (
    <Notice
      tone={toneOf(run.state)}
      title={`This run ${ENDINGS[word(run.state)] ?? word(run.state)}${run.reason ? `: ${run.reason}` : "."}`}
    >
      {Number(run.instants) > 1 && (
        <>
          It stands for {count(run.instants)} due times, from <When time={run.due} /> to{" "}
          <When time={run.last_instant} />.
        </>
      )}
    </Notice>
  );
}

const ENDINGS: Record<string, string> = {
  cancelled: "was cancelled",
  skipped: "was skipped",
  missed: "was missed",
};

function Origin({ run }: { run: Run }) {
  const source = run.caller || run.parent;
  if (run.event) {
    return (
      <>
        <EventLink id={run.event} />
        {run.events > 1 && ` and ${count(run.events - 1)} more`}
      </>
    );
  }
  if (!source) return <>job version {run.version}</>;
  return (
    <>
      of <RunLink id={source} />
    </>
  );
}

function Upstream({ run: { upstream, job } }: { run: Run }) {
  if (!upstream.length) return null;
  return (
    <Card
      title="Upstream runs"
      note="They have met its needs."
      tools={<a href={href(["dependencies"], { job, chosen: job })}>See dependencies</a>}
    >
      <p class="lede">
        {upstream.map((id, i) => (
          <>
            {i > 0 && ", "}
            <RunLink id={id} />
          </>
        ))}
      </p>
    </Card>
  );
}

/** Each leads to the runs that share it. */
const Tags = ({ tags }: { tags: [string, string][] }) => (
  <span class="tags">
    {tags.map(([name, value]) => (
      <a class="tag" href={href(["runs"], { tag: `${name}=${value}` })}>
        {name}={value}
      </a>
    ))}
  </span>
);

function Figures({ run }: { run: Run }) {
  const due = run.due ? instantOf(run.due) : 0;
  return (
    <div class="card stats small">
      <Stat
        label="Due"
        note={
          <>
            {dateTime(due).slice(0, 10)}, <Ago time={run.due} />
          </>
        }
      >
        {clock(due)}
      </Stat>
      <Stat
        label="Late by"
        note={run.started ? `started ${clock(instantOf(run.started))}` : "not started"}
      >
        <Late run={run} />
      </Stat>
      <Stat
        label="Duration"
        note={run.ended ? `ended ${clock(instantOf(run.ended))}` : "not ended"}
      >
        <Duration run={run} />
      </Stat>
      <Stat label="Trigger" note={<Origin run={run} />}>
        {word(run.trigger)}
      </Stat>
      <Stat
        label="Queue"
        note={run.attempt_count ? `attempt ${count(run.attempt_count)}` : "no attempt yet"}
      >
        {run.queue || "default"}
      </Stat>
    </div>
  );
}

function Values({ run }: { run: Run }) {
  const params = Object.entries(run.params);
  const tags = Object.entries(run.tags);
  const priority = run.priority?.toString();
  const hasFacts = params.length > 0 || tags.length > 0 || run.key || run.traceparent || priority;
  const given = hasFacts || run.input;
  return (
    <div class="halves">
      <Card title="Result">
        {run.result ? (
          <Value text={run.result} />
        ) : (
          <p class="empty">
            {isLive(run.state) ? "The run has not finished." : "The run left no result."}
          </p>
        )}
      </Card>
      <Card title="Parameters and input">
        {hasFacts && (
          <Facts
            facts={[
              ...params.map(([name, value]): [string, VNode] => [name, <code>{value}</code>]),
              ["Idempotency key", run.key && <code>{run.key}</code>],
              ["Tags", tags.length > 0 && <Tags tags={tags} />],
              ["Priority", priority],
              ["Trace context", run.traceparent && <code>{run.traceparent}</code>],
            ]}
          />
        )}
        {run.input && <Value text={run.input} />}
        {!given && <p class="empty">The run has only the job's defaults.</p>}
      </Card>
    </div>
  );
}
