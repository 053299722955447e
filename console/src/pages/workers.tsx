import { Server } from "lucide-preact";
import { ask, change, useLive } from "../api/queries";
import type { Worker } from "../api/types";
import { plural, span, spanOf } from "../lib/format";
import { href, namespace } from "../lib/route";
import { Ago, Badge, Card, Clip, Meter, Page, StateBadge } from "../ui/basics";
import { Action, Field, SearchBox } from "../ui/controls";
import { confirm } from "../ui/dialog";
import { Empty, Loaded } from "../ui/feedback";
import { SearchedTable } from "../ui/table";

const SKEW_WARNING_MS = 100;

/**
 * The audit trail shows the address, so a name serves best. But a name drains every worker that has
 * it by now, a successor too, so it is used only while it means this one alone.
 */
async function addressOf({ name, id }: Worker) {
  const { workers } = await ask("ListWorkers", {});
  if (!workers.some((other) => other.id === id)) throw new Error(`This ${name} has left already.`);
  return workers.filter((other) => other.name === name).length > 1 ? id : name;
}

const drain = (worker: Worker) =>
  confirm({
    title: `Drain ${worker.name}`,
    verb: "Drain",
    danger: true,
    body: (
      <p>
        It takes no new work, finishes what it can within its drain timeout, and exits. What it
        interrupts runs again elsewhere, without spending a retry. It is running{" "}
        {plural(worker.running, "task")}.
      </p>
    ),
    async act() {
      await change("DrainWorker", { name: await addressOf(worker) });
      return `${worker.name} is draining.`;
    },
  });

const setSlots = (worker: Worker) =>
  confirm({
    title: `Change the slots of ${worker.name}`,
    verb: "Set",
    body: (
      <>
        <p>
          This holds until the worker stops. Tasks that run go on.
          {!worker.resizable &&
            " This worker is too old to go above the slots that it started with."}
        </p>
        <Field label="Slots" hint="how many tasks it runs at once">
          <input
            name="slots"
            type="number"
            required
            min={Math.max(1, worker.fast_slots)}
            max={100_000}
            defaultValue={worker.slots.toString()}
          />
        </Field>
      </>
    ),
    async act(field) {
      const slots = Number(field("slots"));
      await change("SetWorkerSlots", { name: await addressOf(worker), slots });
      return `${worker.name} has ${plural(slots, "slot")}.`;
    },
  });

const isCapped = (worker: Worker, name: string) =>
  worker.handler_slots.some(({ handler }) => handler === name);

const tagsOf = (worker: Worker) => [
  ...worker.handler_slots.map(({ handler, running, slots }) => `${handler} ${running}/${slots}`),
  ...(worker.direct ? ["direct"] : []),
  ...Object.entries(worker.labels).map((pair) => pair.join("=")),
  ...worker.handlers.filter((name) => !isCapped(worker, name)),
];

function Offset({ worker }: { worker: Worker }) {
  const offset = spanOf(worker.clock_offset);
  const text = `${offset > 0 ? "+" : ""}${span(offset)}`;
  return Math.abs(offset) > SKEW_WARNING_MS ? (
    <Badge tone="warn">{text}</Badge>
  ) : (
    <span class="muted">{text}</span>
  );
}

function Abilities({ worker }: { worker: Worker }) {
  const tags = tagsOf(worker);
  return (
    <span class="tags" title={tags.join(", ")}>
      {tags.map((tag) => (
        <span class="tag">{tag}</span>
      ))}
    </span>
  );
}

const Name = ({ worker }: { worker: Worker }) => (
  <>
    <a href={href(["workers", worker.name])} title={`${worker.name}, version ${worker.version}`}>
      <b>{worker.name}</b>
    </a>
    {worker.reason && <small title={worker.reason}>{worker.reason}</small>}
    {worker.pods_fault && (
      <small title={worker.pods_fault}>Runs no pods: {worker.pods_fault}</small>
    )}
  </>
);

export const Workers = () => (
  <Page
    title="Workers"
    about="The processes that run this namespace's tasks."
    actions={<SearchBox label="Search workers" />}
  >
    <Card>
      <Loaded query={useLive("ListWorkers", {})}>
        {({ workers }) => (
          <SearchedTable
            rows={workers}
            id={(worker) => worker.id}
            text={(worker) => [worker.name, worker.queue, ...tagsOf(worker)].join(" ")}
            empty={
              <Empty icon={Server} title="No worker is connected">
                <p>Runs wait until one is. Start one with</p>
                <code>duely-worker --server HOST:PORT --namespace {namespace()}</code>
              </Empty>
            }
            columns={[
              { head: "Worker", width: 180, cell: (worker) => <Name worker={worker} /> },
              { head: "State", width: 104, cell: (worker) => <StateBadge state={worker.state} /> },
              { head: "Queue", width: 110, cell: (worker) => <Clip text={worker.queue} /> },
              {
                head: "Slots in use",
                width: 160,
                cell: (worker) => <Meter used={worker.running} of={worker.slots} />,
              },
              { head: "Labels and handlers", cell: (worker) => <Abilities worker={worker} /> },
              {
                head: "Clock",
                hint: "How far its clock is ahead of the leader's",
                width: 110,
                right: true,
                cell: (worker) => <Offset worker={worker} />,
              },
              {
                head: "Joined",
                width: 100,
                right: true,
                cell: (worker) => <Ago time={worker.joined} />,
              },
              {
                head: "Last seen",
                width: 96,
                right: true,
                cell: (worker) => <Ago time={worker.last_seen} />,
              },
              {
                head: <span class="unseen">Actions</span>,
                width: 148,
                right: true,
                cell: (worker) => (
                  <>
                    <Action
                      kind="small"
                      disabled={worker.state === "WORKER_STATE_DRAINING"}
                      onClick={() => setSlots(worker)}
                    >
                      Slots
                    </Action>{" "}
                    <Action
                      kind="small"
                      disabled={worker.state === "WORKER_STATE_DRAINING"}
                      onClick={() => drain(worker)}
                    >
                      Drain
                    </Action>
                  </>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  </Page>
);
