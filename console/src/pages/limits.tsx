import { Gauge, Plus } from "lucide-preact";
import { change, useLive } from "../api/queries";
import type { Limit } from "../api/types";
import { count } from "../lib/format";
import { Badge, Card, Count, Meter, Page } from "../ui/basics";
import { Action, Field, SearchBox } from "../ui/controls";
import { confirm } from "../ui/dialog";
import { Empty, Loaded } from "../ui/feedback";
import { SearchedTable } from "../ui/table";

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
      </>
    ),
    async act(field) {
      const name = limit?.name ?? field("name").trim();
      const value = field("value") ? Number(field("value")) : undefined;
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
  </Page>
);
