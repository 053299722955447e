import { TrendingUp } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLive } from "../../api/queries";
import type { GetTrendsResponse, Trend } from "../../api/types";
import { count, span } from "../../lib/format";
import { href, setFilter, setQuery, useQueryString } from "../../lib/route";
import { Card, Clip, None, Page } from "../../ui/basics";
import { Segmented } from "../../ui/controls";
import { Empty, Loaded, Notice } from "../../ui/feedback";
import { SearchedTable, type Column } from "../../ui/table";
import { TrendCharts, percent, slots } from "./charts";

const GROUPS = ["job", "worker", "queue"] as const;
type Group = (typeof GROUPS)[number];
const WINDOWS = [
  ["6h", "6 h", 6],
  ["24h", "24 h", 24],
  ["7d", "7 d", 7 * 24],
  ["30d", "30 d", 30 * 24],
] as const;

function useWindow() {
  const { window } = useQueryString();
  return WINDOWS.find(([name]) => name === window) ?? WINDOWS[1];
}

const WindowControl = () => (
  <Segmented
    label="Window"
    value={useWindow()[0]}
    choices={WINDOWS.map(([name, words]) => [name, words])}
    onChange={(window) => setQuery({ window })}
  />
);

interface BodyProps {
  by: Group;
  name?: string;
  children?: (trends: GetTrendsResponse) => ComponentChildren;
}

function Body({ by, name, children }: BodyProps) {
  const [, words, hours] = useWindow();
  const request = { by, name, window: `${hours * 3600}s`, limit: 1000 };
  const isEmpty = ({ total }: GetTrendsResponse) =>
    !total?.lateness && !total?.busy_slots && total?.slots === undefined;
  return (
    <Loaded query={useLive("GetTrends", request, { every: 15_000 })}>
      {(trends) => (
        <>
          {trends.notes.map((note) => (
            <Notice tone="warn" title={note} />
          ))}
          {isEmpty(trends) ? (
            <Card>
              <Empty icon={TrendingUp} title={`Nothing ran in the last ${words}`} />
            </Card>
          ) : (
            <>
              <TrendCharts trends={trends} />
              {children?.(trends)}
            </>
          )}
        </>
      )}
    </Loaded>
  );
}

function Name({ by, name }: { by: Group; name: string }) {
  const { window } = useQueryString();
  if (name === "(other)") return <Clip text={name} muted />;
  // A job that has been deleted has trends, but no page of its own.
  const link =
    by === "worker" ? href(["workers", name], { window }) : href(["trends", by, name], { window });
  return (
    <a href={link} title={name}>
      {name}
    </a>
  );
}

function columnsOf(by: Group): Column<Trend>[] {
  const column = (
    head: string,
    figure: (row: Trend) => number | undefined,
    format: (value: number) => string,
  ) => ({
    head,
    width: 96,
    right: true,
    cell(row: Trend) {
      const value = figure(row);
      return value === undefined ? <None /> : format(value);
    },
  });
  return [
    { head: "Name", cell: ({ name }) => <Name by={by} name={name} /> },
    column("Attempts", (row) => Number(row.lateness?.count ?? 0), count),
    column("Failed", (row) => Number(row.failed) || undefined, count),
    column("Late p50", (row) => row.lateness?.p50_ms, span),
    column("Late p99", (row) => row.lateness?.p99_ms, span),
    column("Took p50", (row) => row.duration?.p50_ms, span),
    column("Took p99", (row) => row.duration?.p99_ms, span),
    column("Busy slots", (row) => row.busy_slots, slots),
    ...(by === "job" ? [] : [column("Load", (row) => row.load, percent)]),
  ];
}

export function Trends() {
  const query = useQueryString();
  const by = GROUPS.find((group) => group === query.by) ?? "job";
  const tools = (
    <Segmented
      label="Group by"
      value={by}
      choices={GROUPS.map((g) => [g, g])}
      onChange={(by) => setFilter({ by })}
    />
  );
  return (
    <Page
      title="Trends"
      about="Lateness, durations and load, as far back as history goes."
      actions={<WindowControl />}
    >
      <Body by={by}>
        {({ rows, more_rows }) => (
          <Card
            title={`By ${by}`}
            note={more_rows ? `the busiest ${count(rows.length)}` : "the busiest first"}
            tools={tools}
          >
            <SearchedTable
              rows={rows}
              id={(row) => row.name}
              text={(row) => row.name}
              columns={columnsOf(by)}
            />
          </Card>
        )}
      </Body>
    </Page>
  );
}

/** The page of one worker, or of one row of the trends. */
export function TrendsOf({
  by: asked,
  name,
  section,
}: {
  by: string;
  name: string;
  section: "Trends" | "Workers";
}) {
  const by = GROUPS.find((group) => group === asked) ?? "job";
  return (
    <Page
      title={name}
      trail={[<a href={href([section.toLowerCase()])}>{section}</a>]}
      about={`This ${by}'s attempts over time.`}
      actions={<WindowControl />}
    >
      <Body by={by} name={name} />
    </Page>
  );
}

/** A tab of a job's page. */
export const JobTrends = ({ name }: { name: string }) => (
  <>
    <div class="actions">
      <WindowControl />
    </div>
    <Body by="job" name={name} />
  </>
);
