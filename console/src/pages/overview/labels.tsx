import { useLive } from "../../api/queries";
import type { LabelGroup } from "../../api/types";
import { count, plural } from "../../lib/format";
import { href, setQuery, useQueryString } from "../../lib/route";
import { Card, Count } from "../../ui/basics";
import { Select } from "../../ui/controls";
import { Loaded } from "../../ui/feedback";
import { Table, type Column } from "../../ui/table";

const ROWS = 20;
const EVERY = { every: 10_000 };
const COUNTS = ["Jobs", "Paused", "Running", "Waiting", "Queued", "Scheduled"] as const;

const column = (head: (typeof COUNTS)[number]): Column<LabelGroup> => ({
  head,
  width: 100,
  right: true,
  cell: (group) => <Count value={group[head.toLowerCase() as Lowercase<typeof head>]} />,
});

/** Jobs and unfinished runs by the values of one label. With no label in use, there is no card. */
export function ByLabel() {
  const keys = useLive("ListLabels", {}, EVERY).data?.keys ?? [];
  const key = useQueryString().by || keys[0];
  const query = useLive("ListLabels", { key }, { every: 5000, enabled: !!key });
  if (!key) return null;
  const values = Number(query.data?.values ?? 0);
  const name = ({ value }: LabelGroup) =>
    value ? (
      <a href={href(["jobs"], { label: `${key}=${value}` })}>{value}</a>
    ) : (
      <span class="muted">No {key}</span>
    );
  return (
    <Card
      title="By label"
      note={values > ROWS ? `the busiest ${ROWS} of ${count(values)}` : plural(values, "value")}
      tools={
        <Select
          label="Group by"
          value={key}
          choices={keys.map((key) => [key, key] as const)}
          onChange={(by) => setQuery({ by })}
        />
      }
    >
      <Loaded query={query}>
        {({ groups }) => (
          <Table
            rows={groups.filter(({ value }, at) => at < ROWS || !value)}
            id={(group) => group.value}
            columns={[{ head: "Value", cell: name }, ...COUNTS.map(column)]}
          />
        )}
      </Loaded>
    </Card>
  );
}
