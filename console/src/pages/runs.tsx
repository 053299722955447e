import { Ban, Inbox, RotateCcw } from "lucide-preact";
import { ask, useLive } from "../api/queries";
import type { Run } from "../api/types";
import { instantOf, plural, span } from "../lib/format";
import { href, setFilter, useQueryString, type Query } from "../lib/route";
import { RUN_STATES, chosen, isLive, word } from "../lib/states";
import { useNow, useSettled } from "../lib/time";
import { Card, Clip, Count, JobLink, None, Page, RunLink, StateBadge, When } from "../ui/basics";
import { Action, SearchBox, Select, StateFilter, Tabs } from "../ui/controls";
import { confirm } from "../ui/dialog";
import { Empty, Loaded, Notice } from "../ui/feedback";
import { PAGE_SIZE, Pager, Table } from "../ui/table";

const AGES = [
  ["15m", "Due in the last 15 min", 900],
  ["1h", "Due in the last hour", 3600],
  ["24h", "Due in the last 24 h", 86_400],
  ["7d", "Due in the last 7 days", 604_800],
] as const;

function filterOf(query: Query, job: string) {
  const age = AGES.find(([name]) => name === query.since)?.[2];
  return {
    job,
    states: chosen(RUN_STATES, query.state),
    since: age && new Date(Date.now() - age * 1000).toISOString(),
    min_attempts: Math.max(0, parseInt(query.attempts ?? "") || 0),
  };
}

export function durationOf(run: Run, now: number) {
  if (!run.started) return undefined;
  return Math.max(0, (run.ended ? instantOf(run.ended) : now) - instantOf(run.started));
}

export function Duration({ run }: { run: Run }) {
  const duration = durationOf(run, useNow());
  return duration === undefined ? <None /> : <>{span(duration)}</>;
}

export const Late = ({ run: { due, started } }: { run: Run }) =>
  due && started ? <>{span(Math.max(0, instantOf(started) - instantOf(due)))}</> : <None />;

export const RunTabs = ({ current }: { current: string }) => (
  <Tabs
    current={current}
    tabs={[
      ["Runs", href(["runs"])],
      ["Attempts", href(["attempts"])],
    ]}
  />
);

export const Runs = () => (
  <Page title="Runs">
    <RunTabs current="Runs" />
    <RunList />
  </Page>
);

/** Runs under the URL's filters: of one job, or of any. */
export function RunList(props: { job?: string }) {
  const query = useQueryString();
  const typed = useSettled(query.job?.trim() ?? "", 200);
  const job = props.job ?? typed;
  const runs = useLive(
    "ListRuns",
    { limit: PAGE_SIZE, page: query.page },
    {
      atPoll: () => ({ filter: filterOf(query, job) }),
      variant: JSON.stringify([job, query.state, query.since, query.attempts]),
    },
  );
  const { states } = filterOf(query, job);
  const filtered = query.job ?? query.state ?? query.since ?? query.attempts;
  const empty = (
    <Empty icon={Inbox} title={filtered ? "No run matches these filters" : "No runs yet"}>
      {filtered ? (
        <button onClick={() => setFilter({ job: "", state: "", since: "", attempts: "" })}>
          Clear the filters
        </button>
      ) : (
        <p>A run appears when a schedule fires, or when you choose Run now on a job.</p>
      )}
    </Empty>
  );
  return (
    <Card>
      <div class="filters">
        {!props.job && <SearchBox label="A job's whole name" name="job" />}
        <Select
          label="Due"
          value={query.since ?? ""}
          choices={[
            ["", "Due at any time"],
            ...AGES.map(([name, words]) => [name, words] as const),
          ]}
          onChange={(since) => setFilter({ since })}
        />
        <Select
          label="Attempts"
          value={query.attempts ?? ""}
          choices={[
            ["", "Any attempts"],
            ...["2", "3", "5", "10"].map((n) => [n, `${n} attempts or more`] as const),
          ]}
          onChange={(attempts) => setFilter({ attempts })}
        />
        <div class="tools">
          <Action
            icon={RotateCcw}
            disabled={
              states.length > 0 && states.every((s) => isLive(s) || s === "RUN_STATE_SUCCEEDED")
            }
            onClick={() => bulk("Retry", filterOf(query, job))}
          >
            Retry matching
          </Action>
          <Action
            icon={Ban}
            disabled={states.length > 0 && !states.some(isLive)}
            onClick={() => bulk("Cancel", filterOf(query, job))}
          >
            Cancel matching
          </Action>
        </div>
        <StateFilter states={RUN_STATES} />
      </div>
      <Loaded query={runs}>
        {({ runs, next_page }) => (
          <>
            <Table
              rows={runs}
              id={(run) => run.id}
              empty={empty}
              columns={[
                { head: "Run", width: 110, cell: (run) => <RunLink id={run.id} /> },
                !props.job && {
                  head: "Job",
                  width: 190,
                  cell: (run) => <JobLink name={run.job} />,
                },
                { head: "State", width: 116, cell: (run) => <StateBadge state={run.state} /> },
                { head: "Due", width: 176, cell: (run) => <When time={run.due} /> },
                { head: "Late by", width: 96, right: true, cell: (run) => <Late run={run} /> },
                {
                  head: "Duration",
                  width: 100,
                  right: true,
                  cell: (run) => <Duration run={run} />,
                },
                {
                  head: "Attempts",
                  width: 84,
                  right: true,
                  cell: (run) => <Count value={run.attempt_count} />,
                },
                !!props.job && {
                  head: "Trigger",
                  width: 92,
                  cell: (run) => <Clip text={word(run.trigger)} muted />,
                },
                { head: "Reason", cell: (run) => <Clip text={run.reason} muted /> },
              ]}
            />
            <Pager next={next_page} />
          </>
        )}
      </Loaded>
    </Card>
  );
}

type Verb = "Retry" | "Cancel";
type Filter = ReturnType<typeof filterOf>;

function Matches({ verb, filter }: { verb: Verb; filter: Filter }) {
  const retry = verb === "Retry";
  const states = filter.states.filter((state) => isLive(state) !== retry).map(word);
  const noun = `${states.join(" or ") || (retry ? "failed" : "unfinished")} run`;
  return (
    <Loaded query={useLive(`${verb}Many`, { filter, dry_run: true }, { every: false })}>
      {({ matched, more }) => (
        <Notice
          tone="warn"
          title={`Found ${more ? "over " : ""}${plural(matched, noun)} of ${filter.job || "any job"}.`}
        >
          {retry
            ? "Only the tasks that did not succeed run again."
            : "Running attempts are stopped."}
        </Notice>
      )}
    </Loaded>
  );
}

const bulk = (verb: Verb, filter: Filter) =>
  confirm({
    title: `${verb} all runs that match the filters`,
    verb: `${verb} them`,
    danger: verb === "Cancel",
    body: <Matches verb={verb} filter={filter} />,
    async act() {
      const { changed, more } = await ask(`${verb}Many`, { filter });
      const done = `${verb === "Retry" ? "Retried" : "Cancelled"} ${plural(changed, "run")}.`;
      return more ? `${done} Repeat it for the rest.` : done;
    },
  });
