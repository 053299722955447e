// A run's steps, a page at a time, whether its job file or its handler made them.
import { RotateCcw, Send } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { Run, RunStep } from "../../api/types";
import { count, plural, size } from "../../lib/format";
import { useQueryString } from "../../lib/route";
import { isLive, word } from "../../lib/states";
import { Ago, Card, Clip, None, RunLink, StateBadge, type Parent } from "../../ui/basics";
import { Action } from "../../ui/controls";
import { Loaded, errorOf } from "../../ui/feedback";
import { PAGE_SIZE, Pager, Table } from "../../ui/table";
import { retryFrom, sendSignal } from "./actions";
import { Decide, Decisions, awaitsApproval } from "./decide";
import { StepDuration, openStep } from "./step";

/** How much of a result or an error a row shows. */
const BRIEF = 200;
const brief = (text: string) => (text.length > BRIEF ? `${text.slice(0, BRIEF)}…` : text);
const UNREAD_NAMES = 20;

/** `children` go above the table. A run with no step and no signal has no card. */
export function Steps({ run, children }: Parent & { run: Run }) {
  const from = Math.max(0, parseInt(useQueryString().steps ?? "") || 0);
  const query = useLive(
    "ListSteps",
    { id: run.id, limit: PAGE_SIZE, page: from ? String(from) : "" },
    { every: isLive(run.state) ? 1500 : 10_000, variant: run.state },
  );
  const { data } = query;
  if (!children && !(data ? data.total || data.unread_signals.length : errorOf(query))) return null;
  return (
    <Card title="Steps" note={data && plural(data.total, "step")}>
      {children}
      <Loaded query={query}>
        {({ steps, next_page, total, unread_signals }) => (
          <>
            <StepTable run={run} steps={steps} />
            {unread_signals.length > 0 && <Unread names={unread_signals} />}
            <Pager
              name="steps"
              next={next_page && String(from + steps.length)}
              previous={from > PAGE_SIZE ? String(from - PAGE_SIZE) : ""}
              last={String(Math.max(0, Math.ceil(total / PAGE_SIZE) - 1) * PAGE_SIZE)}
            >
              {total > steps.length &&
                steps.length > 0 &&
                `${count(from + 1)} to ${count(from + steps.length)} of ${count(total)}`}
            </Pager>
          </>
        )}
      </Loaded>
    </Card>
  );
}

const Unread = ({ names }: { names: string[] }) => (
  <p class="pager" aria-label="Unread signals">
    Signals that no step has taken:
    {names.slice(0, UNREAD_NAMES).map((name) => (
      <code class="tag">{name}</code>
    ))}
    {names.length > UNREAD_NAMES && `and ${count(names.length - UNREAD_NAMES)} more`}
  </p>
);

const StepTable = ({ run, steps }: { run: Run; steps: RunStep[] }) => (
  <Table
    rows={steps}
    id={(step) => step.name}
    columns={[
      {
        head: "Step",
        width: 170,
        cell: ({ name, undoes }) => (
          <>
            <button class="link" title={name} onClick={() => openStep(run.id, name)}>
              {name}
            </button>
            {undoes && <small>after the cancel</small>}
          </>
        ),
      },
      { head: "Kind", width: 84, cell: (step) => <Clip text={word(step.kind)} muted /> },
      { head: "State", width: 116, cell: (step) => <StateBadge state={step.state} /> },
      { head: "Started", width: 100, right: true, cell: (step) => <Ago time={step.started} /> },
      { head: "Duration", width: 100, right: true, cell: (step) => <StepDuration step={step} /> },
      { head: "Result, error or wait", least: 240, cell: (step) => <Outcome step={step} /> },
      {
        head: "",
        width: 196,
        right: true,
        cell: (step) => (
          <div class="actions row-actions">
            <StepActions run={run} step={step} />
          </div>
        ),
      },
    ]}
  />
);

function Outcome({ step }: { step: RunStep }) {
  const { kind, result, result_size, error, child, until, tries, approval, decisions } = step;
  const waiting = step.state === "STEP_STATE_WAITING";
  const skipped = step.state === "STEP_STATE_SKIPPED";
  const timesOut = !/SLEEP|CODE|TASK/.test(kind);
  const lines = [
    waiting && step.waits_for && <span class="prose">waits for {step.waits_for}</span>,
    waiting && approval?.description && <small>{approval.description}</small>,
    waiting && until && (
      <small>
        {timesOut ? "times out" : "goes on"} <Ago time={until} ahead />
      </small>
    ),
    result && !decisions.length && <code class="prose">{brief(result)}</code>,
    result_size !== "0" && <small>a result of {size(result_size)}</small>,
    error && skipped && <small>{brief(error)}</small>,
    error && !skipped && (
      <span class="prose inked" data-tone="bad">
        {brief(error)}
      </span>
    ),
    tries > 1 && <small>{count(tries)} tries</small>,
    decisions.length > 0 && <Decisions step={step} />,
    child && (
      <small>
        child run <RunLink id={child} />
      </small>
    ),
  ].filter(Boolean);
  return lines.length ? <>{lines}</> : <None />;
}

function StepActions({ run, step }: { run: Run; step: RunStep }) {
  if (!isLive(run.state)) {
    return (
      <Action kind="small" icon={RotateCcw} onClick={() => retryFrom(run.id, step.name)}>
        Retry from here
      </Action>
    );
  }
  if (awaitsApproval(step)) return <Decide id={run.id} step={step} />;
  if (step.state !== "STEP_STATE_WAITING" || step.kind !== "STEP_KIND_SIGNAL") return null;
  const signal = /^signal (.+)$/.exec(step.waits_for)?.[1];
  return (
    <Action kind="small" icon={Send} onClick={() => sendSignal(run.id, signal)}>
      Send the signal
    </Action>
  );
}
