import { Ban, CheckCheck, Inbox, RotateCcw } from "lucide-preact";
import { useLive } from "../api/queries";
import type { Run } from "../api/types";
import { instantOf, span } from "../lib/format";
import { readPairs } from "../lib/pairs";
import { href, setFilter, useQueryString, type Query } from "../lib/route";
import { RUN_STATES, chosen, isLive, unknownStates, word } from "../lib/states";
import { useNow, useSettled } from "../lib/time";
import {
  Card,
  Clip,
  Count,
  JobLink,
  None,
  Page,
  Prose,
  RunLink,
  StateBadge,
  When,
} from "../ui/basics";
import { Action, IgnoredFilters, SearchBox, Select, StateFilter, Tabs } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { LabelBox, readLabels } from "../ui/labels";
import { PAGE_SIZE, Pager, Table } from "../ui/table";
import { bulk, markMany } from "./bulk";

const AGES = [
  ["15m", "Due in the last 15 min", 900],
  ["1h", "Due in the last hour", 3600],
  ["24h", "Due in the last 24 h", 86_400],
  ["7d", "Due in the last 7 days", 604_800],
] as const;

/** The URL's filters that are typed, and all of them. */
const TYPED = ["job", "label", "tag", "param", "key"];
const FILTERS = [...TYPED, "state", "since", "attempts"];

function filterOf(query: Query) {
  const age = AGES.find(([name]) => name === query.since)?.[2];
  return {
    job: query.job?.trim() ?? "",
    labels: readLabels(query.label) ?? {},
    tags: readPairs(query.tag) ?? {},
    params: readPairs(query.param) ?? {},
    key: query.key ?? "",
    states: chosen(RUN_STATES, query.state),
    since: age && new Date(Date.now() - age * 1000).toISOString(),
    min_attempts: Math.max(0, parseInt(query.attempts ?? "") || 0),
  };
}

/** The URL's values that `filterOf` cannot read. `StateFilter` reports unknown states itself. */
const ignoredIn = ({ since, attempts, label, tag, param }: Query) => [
  ...(readLabels(label) ? [] : [`label=${label}`]),
  ...(readPairs(tag) ? [] : [`tag=${tag}`]),
  ...(readPairs(param) ? [] : [`param=${param}`]),
  ...(since && !AGES.some(([name]) => name === since) ? [`since=${since}`] : []),
  ...(attempts && !/^\d+$/.test(attempts) ? [`attempts=${attempts}`] : []),
];

export function durationOf(run: Run, now: number) {
  if (!run.started) return undefined;
  return Math.max(0, (run.ended ? instantOf(run.ended) : now) - instantOf(run.started));
}

export function Duration({ run }: { run: Run }) {
  const duration = durationOf(run, useNow());
  return duration === undefined ? <None /> : <>{span(duration)}</>;
}

/** From due to started. A run that is still queued gets later by the second. */
export function Late({ run: { due, started, state } }: { run: Run }) {
  const now = useNow();
  if (!due) return <None />;
  if (started) return <>{span(Math.max(0, instantOf(started) - instantOf(due)))}</>;
  if (!isLive(state) || state === "RUN_STATE_WAITING" || instantOf(due) > now) return <None />;
  return (
    <span class="inked" data-tone="warn" title="So far: it has not started">
      {span(now - instantOf(due))}
    </span>
  );
}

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
  const inUrl = useQueryString();
  const query: Query = props.job ? { ...inUrl, job: props.job } : inUrl;
  const typed = useSettled(JSON.stringify(TYPED.map((name) => [name, query[name] ?? ""])), 200);
  const listed: Query = {
    ...query,
    ...Object.fromEntries(JSON.parse(typed) as [string, string][]),
  };
  const runs = useLive(
    "ListRuns",
    { limit: PAGE_SIZE, page: query.page },
    {
      atPoll: () => ({ filter: filterOf(listed) }),
      variant: JSON.stringify(FILTERS.map((name) => listed[name])),
    },
  );
  const { states } = filterOf(query);
  const unclear = ignoredIn(query).length > 0 || unknownStates(RUN_STATES, query.state).length > 0;
  // The list lags the search boxes by a moment, and an action must not.
  const filterNow = () => filterOf(query);
  const filtered = FILTERS.some((name) => inUrl[name]);
  const empty = (
    <Empty icon={Inbox} title={filtered ? "No run matches these filters" : "No runs yet"}>
      {filtered ? (
        <button onClick={() => setFilter(Object.fromEntries(FILTERS.map((name) => [name, ""])))}>
          Clear the filters
        </button>
      ) : (
        <p>
          A run appears when a schedule fires, when an event comes, or when you choose Run now on a
          job.
        </p>
      )}
    </Empty>
  );
  return (
    <Card>
      <div class="filters">
        {!props.job && <SearchBox label="A job's whole name" name="job" />}
        {!props.job && <LabelBox />}
        <SearchBox label="Tag: name=value" name="tag" />
        <SearchBox label="Parameter: name=value" name="param" />
        <SearchBox label="An idempotency key" name="key" />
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
              unclear ||
              (states.length > 0 && states.every((s) => isLive(s) || s === "RUN_STATE_SUCCEEDED"))
            }
            onClick={() => bulk("Retry", filterNow())}
          >
            Retry matching
          </Action>
          <Action
            icon={Ban}
            disabled={unclear || (states.length > 0 && !states.some(isLive))}
            onClick={() => bulk("Cancel", filterNow())}
          >
            Cancel matching
          </Action>
          <Action icon={CheckCheck} disabled={unclear} onClick={() => markMany(filterNow())}>
            Mark matching
          </Action>
        </div>
        <StateFilter states={RUN_STATES} />
        <IgnoredFilters filters={ignoredIn(listed)} />
      </div>
      <Loaded query={runs}>
        {({ runs, next_page }) => (
          <>
            <Table
              rows={runs}
              id={(run) => run.id}
              empty={empty}
              columns={[
                { head: "Run", width: 104, cell: (run) => <RunLink id={run.id} /> },
                !props.job && {
                  head: "Job",
                  width: 150,
                  cell: (run) => (
                    <span class="prose">
                      <JobLink name={run.job} />
                    </span>
                  ),
                },
                { head: "State", width: 112, cell: (run) => <StateBadge state={run.state} /> },
                { head: "Due", width: 172, cell: (run) => <When time={run.due} /> },
                { head: "Late by", width: 92, right: true, cell: (run) => <Late run={run} /> },
                {
                  head: "Duration",
                  width: 92,
                  right: true,
                  cell: (run) => <Duration run={run} />,
                },
                {
                  head: "Attempts",
                  width: 76,
                  right: true,
                  cell: (run) => <Count value={run.attempt_count} />,
                },
                !!props.job && {
                  head: "Trigger",
                  width: 92,
                  cell: (run) => <Clip text={word(run.trigger)} muted />,
                },
                { head: "Reason", least: 210, cell: (run) => <Prose text={run.reason} muted /> },
              ]}
            />
            <Pager next={next_page} />
          </>
        )}
      </Loaded>
    </Card>
  );
}
