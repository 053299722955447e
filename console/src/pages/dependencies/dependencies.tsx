// The jobs that need or trigger one another, each with its state on one day.
import { ChevronLeft, ChevronRight, RotateCcw, Workflow } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { Graph, GraphEdge, GraphJob, RunBrief } from "../../api/types";
import { count, dayIn, plural, zoneName } from "../../lib/format";
import { setFilter, setQuery, useQueryString } from "../../lib/route";
import { isLive, toneOf, word } from "../../lib/states";
import { useSettled } from "../../lib/time";
import { Card, Facts, JobLink, Page, RunLink, StateBadge, When } from "../../ui/basics";
import { Action, SearchBox } from "../../ui/controls";
import { Empty, Loaded, Notice } from "../../ui/feedback";
import { BoxGraph, type Box } from "../../ui/graph";
import { Table } from "../../ui/table";
import { Why } from "../../ui/why";
import { rerun } from "./rerun";

const DAY_MS = 86_400_000;

/** The run that was created last, which after a rerun need not be the one that was due last. */
const latestOf = (runs: RunBrief[]) =>
  runs.toSorted((a, b) => a.id.localeCompare(b.id, "en", { numeric: true })).at(-1);

function boxesOf({ jobs, edges }: Graph) {
  const upstream = Map.groupBy(edges, (edge) => edge.downstream);
  return jobs.map(({ name, paused, runs }): Box => {
    const latest = latestOf(runs);
    const words = [
      latest ? word(latest.state) : "no run",
      runs.length > 1 && plural(runs.length, "run"),
      paused && "paused",
    ];
    return {
      name,
      after: (upstream.get(name) ?? []).map((edge) => edge.upstream),
      tone: latest ? toneOf(latest.state) : "idle",
      caption: words.filter(Boolean).join(", "),
      faded: !latest,
    };
  });
}

function DayPicker({ day }: { day: string }) {
  function move(days: number) {
    const from = Date.parse(day) || Date.parse(dayIn(Date.now(), zoneName()));
    setFilter({ day: dayIn(from + days * DAY_MS, "UTC") });
  }
  return (
    <>
      <button aria-label="Earlier" title="The day before" onClick={() => move(-1)}>
        <ChevronLeft size={14} />
      </button>
      <input
        type="date"
        aria-label="Day"
        max="9998-12-30"
        value={day}
        onInput={(event) => setFilter({ day: event.currentTarget.value })}
      />
      <button aria-label="Later" title="The day after" onClick={() => move(1)}>
        <ChevronRight size={14} />
      </button>
      <button aria-pressed={!day} onClick={() => setFilter({ day: "" })}>
        Today
      </button>
    </>
  );
}

export function Dependencies() {
  const { day = "", job = "", chosen } = useQueryString();
  const request = { job: useSettled(job.trim(), 200), day: useSettled(day, 200) };
  const query = useLive("GetGraph", request, { every: 3000 });
  const choose = (name: string) => setQuery({ chosen: name === chosen ? undefined : name });
  function show(graph: Graph) {
    if (!graph.jobs.length) {
      return (
        <Empty icon={Workflow} title="No job depends on another">
          <p>
            Give a job <code>needs</code>, or a <code>trigger</code> that names a job.
          </p>
        </Empty>
      );
    }
    return <BoxGraph boxes={boxesOf(graph)} chosen={chosen} onChoose={choose} />;
  }
  // While another day loads, the runs in hand are not those of the day that the page names.
  const graph = query.isPlaceholderData || query.error ? undefined : query.data;
  const chosenJob = graph?.jobs.find(({ name }) => name === chosen);
  return (
    <Page
      title="Dependencies"
      about="Each job's latest run of one day, in its own time zone. Choose a job to see more."
    >
      <Card>
        <div class="filters">
          <DayPicker day={day} />
          <SearchBox label="A job's whole name" name="job" />
        </div>
        <Loaded query={query}>{show}</Loaded>
      </Card>
      {graph?.more && (
        <Notice tone="warn" title={`Only ${count(graph.jobs.length)} jobs are drawn.`}>
          Name a job, to see those that are nearest to it.
        </Notice>
      )}
      {graph && chosenJob && (
        <Chosen key={chosenJob.name} job={chosenJob} edges={graph.edges} day={request.day} />
      )}
    </Page>
  );
}

/** Links to one end of each edge, with what ties the two jobs. */
const neighbours = (edges: GraphEdge[], end: "upstream" | "downstream") =>
  edges.length > 0 &&
  edges.map((edge, i) => (
    <>
      {i > 0 && ", "}
      <JobLink name={edge[end]} /> ({edge.same ? `same ${edge.same}` : "trigger"})
    </>
  ));

function Chosen({ job, edges, ...props }: { job: GraphJob; edges: GraphEdge[]; day: string }) {
  const { name, timezone, runs } = job;
  const day = props.day || dayIn(Date.now(), timezone);
  const latest = latestOf(runs);
  const before = edges.filter(({ downstream }) => downstream === name);
  const after = edges.filter(({ upstream }) => upstream === name);
  return (
    <>
      {latest && isLive(latest.state) && <Why subject={latest.id} />}
      <Card
        title={name}
        note={`${day} in ${timezone || "UTC"}`}
        tools={
          <Action icon={RotateCcw} onClick={() => rerun(name, day)}>
            Rerun this day
          </Action>
        }
      >
        <Facts
          facts={[
            ["Job", <JobLink name={name} />],
            ["Upstream", neighbours(before, "upstream")],
            ["Downstream", neighbours(after, "downstream")],
          ]}
        />
        <Table
          rows={runs}
          id={(run) => run.id}
          empty={<p class="empty">No run is due on that day.</p>}
          columns={[
            { head: "Run", width: 104, cell: (run) => <RunLink id={run.id} /> },
            { head: "State", width: 112, cell: (run) => <StateBadge state={run.state} /> },
            { head: "Due", cell: (run) => <When time={run.due} /> },
          ]}
        />
      </Card>
    </>
  );
}
