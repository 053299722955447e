// A run's tasks as a grid. However many there are, one window of them is loaded and drawn.
import { Flag, X } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { Run, Stage, Task } from "../../api/types";
import { count, plural, span } from "../../lib/format";
import { setQuery, useQueryString } from "../../lib/route";
import { segmentsOf } from "../../lib/segments";
import { RUN_STATES, chosen, isLive, toneOf, word } from "../../lib/states";
import { useSettled } from "../../lib/time";
import { Bar, Card, Facts, Key, StateBadge } from "../../ui/basics";
import { Value } from "../../ui/code";
import { Action, StateFilter } from "../../ui/controls";
import { Loaded } from "../../ui/feedback";
import { Pager } from "../../ui/table";
import { mark } from "./actions";

const WINDOW = 500;
/** Up to this many, cells are large enough to carry a label. */
const LABELLED = 60;
const FILTERS = RUN_STATES.filter((state) =>
  /QUEUED|RUNNING|WAITING|SUCCEEDED|FAILED|CANCELLED/.test(state),
);

// A task's number is its stage, its phase and its index, as `TaskId` in crates/proto packs them.
const numberOf = (stage: number, phase: number, index: number) =>
  String((stage * 4 + phase) * 2 ** 32 + index);
const stageOf = (number: string) => Math.floor(Number(number) / 2 ** 34);
const indexOf = (number: string) => Number(number) % 2 ** 32;
const phaseOf = (stage?: Stage) =>
  stage?.mode === "MODE_MAP" || stage?.mode === "MODE_MAP_REDUCE" ? 2 : 0;

/** Where the task of this name is, in a stage that has it. */
function locate(name: string, at: number, stage?: Stage) {
  const index = /(?:^|\/)(?:map|shard|copy)-(\d+)$/.exec(name)?.[1];
  if (index) return numberOf(at, phaseOf(stage), Number(index));
  return numberOf(at, stage && phaseOf(stage) && /(^|\/)reduce$/.test(name) ? 3 : 0, 0);
}

type Counts = Pick<Stage, "tasks" | "running" | "succeeded" | "failed" | "cancelled" | "items">;

export const StageBar = ({ counts: { tasks, succeeded, failed, running } }: { counts: Counts }) => (
  <Bar
    total={tasks}
    parts={[
      ["good", succeeded],
      ["bad", failed],
      ["busy", running],
    ]}
  />
);

function total(stages: Stage[]): Counts {
  const sum = (field: keyof Counts) => stages.reduce((sum, stage) => sum + stage[field], 0);
  return {
    tasks: sum("tasks"),
    running: sum("running"),
    succeeded: sum("succeeded"),
    failed: sum("failed"),
    cancelled: sum("cancelled"),
    items: sum("items"),
  };
}

/** Polls quickly while the run lives, and loads again at once when its state changes. */
const pace = (run: Run) => ({ every: isLive(run.state) ? 1500 : 10_000, variant: run.state });

/** `stage` is an index into the run's stages, or -1 for all of them. */
export function Tasks({ run, stage, task }: { run: Run; stage: number; task?: Task | null }) {
  const query = useQueryString();
  const only = run.stages[stage];
  const counts = total(only ? [only] : run.stages);
  const states = chosen(FILTERS, query.state);
  const page = useSettled(query.page, 80) ?? numberOf(Math.max(stage, 0), 0, 0);
  const tasks = useLive("ListTasks", { id: run.id, states, page, limit: WINDOW }, pace(run));
  const within = (number: string) => !!number && (!only || stageOf(number) === stage);
  const rest = counts.tasks - counts.succeeded - counts.failed - counts.running - counts.cancelled;
  const note = [
    only?.name,
    plural(counts.tasks, "task"),
    counts.items > 0 && plural(counts.items, "item"),
  ];
  return (
    <Card
      title="Tasks"
      note={note.filter(Boolean).join(" · ")}
      tools={<StateFilter states={FILTERS} />}
    >
      <div class="progress">
        <StageBar counts={counts} />
        <div class="legend">
          <Key tone="good">
            succeeded <b>{count(counts.succeeded)}</b>
          </Key>
          <Key tone="bad">
            failed <b>{count(counts.failed)}</b>
          </Key>
          <Key tone="busy">
            running <b>{count(counts.running)}</b>
          </Key>
          {counts.cancelled > 0 && (
            <Key tone="idle">
              cancelled <b>{count(counts.cancelled)}</b>
            </Key>
          )}
          <Key tone="idle">
            {isLive(run.state) ? "to do" : "not run"} <b>{count(Math.max(0, rest))}</b>
          </Key>
        </div>
      </div>
      <Loaded query={tasks}>
        {({ tasks, next_page }) => {
          const shown = tasks.filter((task) => within(task.number));
          return (
            <>
              <div class="tasks">
                {shown.length ? (
                  <Grid tasks={shown} chosen={query.task} step={only?.name} />
                ) : (
                  <p class="empty">No task here{states.length > 0 && " is in these states"}.</p>
                )}
                {query.task && <Chosen run={run} name={query.task} task={task} />}
              </div>
              <Pager next={within(next_page) ? next_page : ""}>
                {counts.tasks > WINDOW && (
                  <span class="seek">
                    {only && <Seek stage={stage} of={only} />}
                    {shown.length > 0 && `${shown[0]?.name} to ${shown.at(-1)?.name}`}
                  </span>
                )}
              </Pager>
            </>
          );
        }}
      </Loaded>
    </Card>
  );
}

/** Moves the window to any task of a stage. */
function Seek({ stage, of }: { stage: number; of: Stage }) {
  const index = indexOf(useQueryString().page ?? "0") || 0;
  // A map's split is among its tasks, and has no index.
  const last = of.tasks - (phaseOf(of) ? 2 : 1);
  function seek(event: { currentTarget: HTMLInputElement }) {
    const to = Math.min(Math.floor(event.currentTarget.valueAsNumber), last);
    setQuery({ page: to > 0 ? numberOf(stage, phaseOf(of), to) : undefined });
  }
  return (
    <>
      <input
        type="range"
        aria-label="Position among the tasks"
        min={0}
        max={last}
        step={WINDOW}
        value={index}
        onInput={seek}
      />
      <input
        type="number"
        aria-label="First task shown"
        placeholder="0"
        min={0}
        max={last}
        value={index || ""}
        onInput={seek}
      />
    </>
  );
}

function moveFocus(event: KeyboardEvent) {
  const cells = [...(event.currentTarget as Element).children] as HTMLElement[];
  const columns = cells.filter((cell) => cell.offsetTop === cells[0]?.offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step) return;
  event.preventDefault();
  cells[cells.indexOf(event.target as HTMLElement) + step]?.focus();
}

/** The start of a map task's items, short enough for a tooltip. */
function firstItems({ items, item_count }: Task) {
  const first = items
    .slice(0, 3)
    .map((item) => (item.length > 80 ? `${item.slice(0, 80)}…` : item));
  return item_count > first.length ? [...first, `of ${plural(item_count, "item")}`] : first;
}

function Grid({ tasks, chosen, step }: { tasks: Task[]; chosen?: string; step?: string }) {
  const labelled = tasks.length <= LABELLED;
  // The grid is one stop for Tab; the arrow keys move within it.
  const stop = tasks.find((task) => task.name === chosen) ?? tasks[0];
  return (
    <div
      class={labelled ? "grid labelled" : "grid"}
      role="group"
      aria-label="Task grid"
      onKeyDown={moveFocus}
    >
      {tasks.map((task) => (
        <button
          key={task.number}
          data-tone={task.state === "RUN_STATE_QUEUED" ? "idle" : toneOf(task.state)}
          title={[`${task.name}: ${word(task.state)}`, ...firstItems(task)].join("\n")}
          aria-label={`${task.name}: ${word(task.state)}`}
          aria-pressed={task.name === chosen}
          tabIndex={task === stop ? 0 : -1}
          onClick={() => setQuery({ task: task.name === chosen ? undefined : task.name })}
        >
          {labelled && task.name.replace(`${step}/`, "")}
        </button>
      ))}
    </div>
  );
}

/**
 * Loads one task by itself, so that a link to it works wherever the window is. Null if the run
 * has no such task.
 */
export function useTask(run: Run, name = "") {
  const at = Math.max(
    0,
    run.stages.findIndex((stage) => stage.name === name.split("/")[0]),
  );
  const request = { id: run.id, page: locate(name, at, run.stages[at]), limit: 1 };
  const { data, isPlaceholderData } = useLive("ListTasks", request, {
    ...pace(run),
    enabled: !!name,
  });
  return (
    data?.tasks.find((task) => task.name === name) ??
    (data && !isPlaceholderData ? null : undefined)
  );
}

function Chosen({ run, name, task }: { run: Run; name: string; task?: Task | null }) {
  const attempt = task?.attempt;
  return (
    <section class="chosen" aria-label="Chosen task">
      <header>
        <h3>{name}</h3>
        {task && <StateBadge state={task.state} />}
        <div class="tools">
          {task && (
            <Action kind="small" icon={Flag} onClick={() => mark(run.id, name)}>
              Mark
            </Action>
          )}
          <button
            class="quiet small"
            aria-label="Show all tasks"
            onClick={() => setQuery({ task: undefined })}
          >
            <X size={14} />
          </button>
        </div>
      </header>
      {task === null && <p class="empty">The run has no such task yet.</p>}
      {task && (
        <Facts
          facts={[
            ["Reason", task.reason !== attempt?.error && task.reason],
            ["Attempt", attempt && `${attempt.number}, on ${attempt.worker}`],
            ["Duration", attempt && span(segmentsOf(attempt, Date.now()).lengths.execution)],
            ["Error", attempt?.error],
            ["Task key", <code>{task.key}</code>],
          ]}
        />
      )}
      {!!task?.item_count && (
        <section aria-label="Items">
          <h4>
            {task.items.length < task.item_count && `${count(task.items.length)} of `}
            {plural(task.item_count, "item")}
          </h4>
          <Value text={task.items.join("\n")} />
        </section>
      )}
      {attempt?.result && (
        <section aria-label="The task's result">
          <h4>Result</h4>
          <Value text={attempt.result} />
        </section>
      )}
    </section>
  );
}
