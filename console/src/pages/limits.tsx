import { Gauge, Plus } from "lucide-preact";
import { change, useLive } from "../api/queries";
import type { Limit, LimitRange } from "../api/types";
import { count } from "../lib/format";
import { Badge, Card, Count, Meter, Page } from "../ui/basics";
import { Action, Field, SearchBox } from "../ui/controls";
import { confirm } from "../ui/dialog";
import { Empty, Loaded } from "../ui/feedback";
import { SearchedTable } from "../ui/table";
import { AttemptAge } from "./attempt-age";

const range = ({ min, max }: LimitRange) => `${count(min)} to ${count(max)}`;

const setLimit = (limit?: Limit) =>
  confirm({
    title: limit ? `Change ${limit.name}` : "Set a limit",
    verb: "Set",
    body: (
      <>
        {!limit && (
          <Field label="Name" hint="as in a job's limit, with its parameters filled in">
            <input name="name" required />
          </Field>
        )}
        <Field label="Tasks at once" hint="0 pauses; empty removes the limit">
          <input
            name="value"
            type="number"
            min={0}
            max={2 ** 32 - 1}
            defaultValue={limit?.value?.toString()}
          />
        </Field>
        <Field label="Adapts up to" hint="it then falls when throttled; empty keeps it fixed">
          <input
            name="max"
            type="number"
            min={1}
            max={2 ** 32 - 1}
            defaultValue={limit?.adaptive?.max.toString()}
          />
        </Field>
        <Field label="Adapts down to" hint="1 if empty">
          <input
            name="min"
            type="number"
            min={1}
            max={2 ** 32 - 1}
            defaultValue={limit?.adaptive?.min.toString()}
          />
        </Field>
      </>
    ),
    async act(field) {
      const name = limit?.name ?? field("name").trim();
      const value = field("value") ? Number(field("value")) : undefined;
      if (field("max")) {
        const adaptive = { min: Number(field("min") || 1), max: Number(field("max")) };
        // It may have moved since the dialog opened, so a value that was left alone is not sent.
        await change("SetLimit", {
          name,
          value: value === limit?.value ? undefined : value,
          adaptive,
        });
        return `${name} adapts from ${range(adaptive)}.`;
      }
      if (field("min") && !limit?.adaptive) throw new Error("Say how far up it adapts, too.");
      await change("SetLimit", { name, value });
      return value === undefined ? `${name} is unlimited.` : `Set ${name} to ${count(value)}.`;
    },
  });

function Condition({ limit: { value, running } }: { limit: Limit }) {
  if (value === undefined) return <Badge tone="idle">unlimited</Badge>;
  if (value === 0) return <Badge tone="warn">paused</Badge>;
  return running >= value ? <Badge tone="warn">full</Badge> : <Badge tone="good">open</Badge>;
}

export const Limits = () => (
  <Page
    title="Limits"
    about="Shared caps on how many tasks run at once. A change takes effect at once."
    actions={
      <>
        <SearchBox label="Search limits" />
        <Action kind="primary" icon={Plus} onClick={() => setLimit()}>
          Set a limit
        </Action>
      </>
    }
  >
    <Card>
      <Loaded query={useLive("ListLimits", {})}>
        {({ limits }) => (
          <SearchedTable
            rows={limits}
            id={(limit) => limit.name}
            text={(limit) => limit.name}
            empty={
              <Empty icon={Gauge} title="No limit is set">
                <p>
                  Name one in a job, as in <code>limit: encoder</code>, and give it a value here.
                </p>
              </Empty>
            }
            columns={[
              { head: "Limit", cell: (limit) => <b title={limit.name}>{limit.name}</b> },
              { head: "State", width: 130, cell: (limit) => <Condition limit={limit} /> },
              {
                head: "Running",
                width: 220,
                cell: ({ running, value }) =>
                  value === undefined ? count(running) : <Meter used={running} of={value} />,
              },
              {
                head: "Adapts",
                hint: "It falls when its tasks are throttled or time out, and rises as they succeed",
                width: 140,
                cell: ({ adaptive }) => adaptive && range(adaptive),
              },
              {
                head: "Waiting",
                width: 120,
                right: true,
                cell: (limit) => <Count value={limit.waiting} />,
              },
              {
                head: <span class="unseen">Actions</span>,
                width: 120,
                right: true,
                cell: (limit) => (
                  <Action kind="small" onClick={() => setLimit(limit)}>
                    Change
                  </Action>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
    <AttemptAge />
  </Page>
);
