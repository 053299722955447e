import { Timer } from "lucide-preact";
import { useLive } from "../api/queries";
import type { Attempt, LatencyRow } from "../api/types";
import { count, span } from "../lib/format";
import { setFilter, setQuery, useQueryString } from "../lib/route";
import { MEANINGS, SEGMENTS, WAITS, drawn, headOf, segmentsOf } from "../lib/segments";
import { Ago, Bar, Card, Clip, JobLink, Key, None, Page, RunLink } from "../ui/basics";
import { Segmented } from "../ui/controls";
import { Empty, Loaded, Notice } from "../ui/feedback";
import { SearchedTable, Table, type Column } from "../ui/table";
import { Lateness, useWindow } from "./overview/charts";

const GROUPS = ["queue", "job", "worker"] as const;
const RANKS = ["p99", "p95", "p50", "max"] as const;

const ADVICE: Record<string, string> = {
  held: "Runs wait behind a lock, a limit, a pause or an earlier run. Locks and Limits show which.",
  trigger: "The leader is slow to offer due runs. Look at its load and at Kafka's commit time.",
  dispatch:
    "Offers wait for a worker to take them. Queues shows whether slots are full or workers are missing.",
  queue: "Workers have the offers, and are slow to start them. Workers shows whose slots are full.",
  cpu: "Workers have slots for the tasks, but no CPU to start them on. Give them more CPU, or fewer slots.",
};

export function Latency() {
  const query = useQueryString();
  const by = GROUPS.find((group) => group === query.by) ?? "queue";
  const rank = RANKS.find((rank) => rank === query.rank) ?? "p99";
  const window = useWindow();
  const latency = useLive(
    "GetLatency",
    { by, window: window.duration, slowest: 10 },
    { every: 3000 },
  );
  const figure = (row: LatencyRow, part: (typeof SEGMENTS)[number] | "lateness") =>
    row[part]?.[`${rank}_ms`] ?? 0;
  const tools = (
    <>
      <Segmented
        label="Group by"
        value={by}
        choices={GROUPS.map((g) => [g, g])}
        onChange={(by) => setFilter({ by })}
      />
      <Segmented
        label="Percentile"
        value={rank}
        choices={(["p50", "p95", "p99", "max"] as const).map((r) => [r, r])}
        onChange={(rank) => setQuery({ rank })}
      />
    </>
  );
  const columns: Column<LatencyRow>[] = [
    {
      head: "Name",
      cell: ({ name }) => (by === "job" ? <JobLink name={name} /> : <Clip text={name} />),
    },
    { head: "Attempts", width: 90, right: true, cell: (row) => count(row.lateness?.count ?? 0) },
    {
      head: "Lateness",
      width: 100,
      right: true,
      cell: (row) => <b>{span(figure(row, "lateness"))}</b>,
    },
    ...SEGMENTS.map((segment) => ({
      head: <Key tone={segment}>{headOf(segment)}</Key>,
      hint: MEANINGS[segment],
      width: segment === "execution" ? 108 : 96,
      right: true,
      cell: (row: LatencyRow) => (figure(row, segment) ? span(figure(row, segment)) : <None />),
    })),
    {
      head: "Mostly",
      width: 110,
      cell: ({ dominant }) => (dominant ? <Key tone={dominant}>{dominant}</Key> : <None />),
    },
  ];
  return (
    <Page
      title="Latency"
      about="Where the time between due and started goes."
      actions={window.control}
    >
      <Loaded query={latency}>
        {(latency) =>
          Number(latency.total?.lateness?.count ?? 0) === 0 ? (
            <Card>
              <Empty icon={Timer} title={`No attempt was measured in the last ${window.words}`}>
                <p>Tasks that are still waiting show under Queues.</p>
              </Empty>
            </Card>
          ) : (
            <>
              {latency.total && <Conclusion total={latency.total} />}
              <Card title="Lateness" note="mean, from due to started">
                <Lateness latency={latency} />
              </Card>
              <Card title={`By ${by}`} note={rank} tools={tools}>
                <SearchedTable
                  rows={latency.rows}
                  id={(row) => row.name}
                  text={(row) => row.name}
                  columns={columns}
                />
              </Card>
              <Slowest attempts={latency.slowest} />
            </>
          )
        }
      </Loaded>
    </Page>
  );
}

/** Under a second, lateness is the ordinary cost of dispatch and needs no advice. */
function Conclusion({ total: { lateness, dominant } }: { total: LatencyRow }) {
  const p99 = lateness?.p99_ms ?? 0;
  const title = `Half of all attempts started within ${span(lateness?.p50_ms ?? 0)} of their due time, and 99% within ${span(p99)}.`;
  return (
    <Notice tone={p99 < 1000 ? "good" : "warn"} title={title}>
      {dominant && `Most of that time is in the ${dominant} segment. `}
      {p99 >= 1000 && ADVICE[dominant]}
    </Notice>
  );
}

function Slowest({ attempts }: { attempts: Attempt[] }) {
  const rows = attempts.map((attempt) => ({ ...attempt, ...segmentsOf(attempt, Date.now()) }));
  const worst = Math.max(...rows.map((row) => row.lateness));
  return (
    <Card title="Slowest to start">
      <Table
        rows={rows}
        id={(row) => `${row.run} ${row.task} ${row.number}`}
        columns={[
          { head: "Run", width: 110, cell: (row) => <RunLink id={row.run} /> },
          { head: "Job", cell: (row) => <Clip text={row.job} /> },
          { head: "Task", width: 130, cell: (row) => <Clip text={row.task} muted /> },
          { head: "Worker", width: 130, cell: (row) => <Clip text={row.worker} muted /> },
          { head: "Lateness", width: 100, right: true, cell: (row) => span(row.lateness) },
          {
            head: "Segments",
            cell: (row) => (
              <Bar parts={WAITS.map((w) => [w, drawn(w, (s) => row.lengths[s])])} total={worst} />
            ),
          },
          { head: "Started", width: 110, right: true, cell: (row) => <Ago time={row.started} /> },
        ]}
      />
    </Card>
  );
}
