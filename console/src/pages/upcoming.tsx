// What will fire: a timeline of the first jobs, and a list of every firing.
import { CalendarOff } from "lucide-preact";
import { useLive } from "../api/queries";
import type { ListUpcomingResponse, Upcoming as Firing } from "../api/types";
import { count, dateTime, instantOf, plural } from "../lib/format";
import { setFilter, useQueryString } from "../lib/route";
import { word } from "../lib/states";
import { useSettled } from "../lib/time";
import { Ago, Badge, Card, Clip, JobLink, Page, Prose, RunLink, When } from "../ui/basics";
import { IgnoredFilters, SearchBox, Segmented } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { LabelBox, useLabels } from "../ui/labels";
import { PAGE_SIZE, Pager, Table } from "../ui/table";

const WINDOWS = [
  ["1h", "1 h", 3600],
  ["6h", "6 h", 21_600],
  ["24h", "24 h", 86_400],
  ["7d", "7 days", 604_800],
] as const;
const BUCKETS = 120;
const TICKS = [0, 1, 2, 3, 4];

function Timeline({ answer, hasDays }: { answer: ListUpcomingResponse; hasDays: boolean }) {
  const [from, until] = [instantOf(answer.from!), instantOf(answer.until!)];
  const at = (share: number) => dateTime(from + (until - from) * share);
  const mark = (number: string, bucket: number) =>
    number !== "0" && (
      <i
        data-many={number !== "1" || undefined}
        style={{ left: `${(100 * bucket) / BUCKETS}%`, width: `${100 / BUCKETS}%` }}
        title={`${plural(number, "run")} from ${at(bucket / BUCKETS)} to ${at((bucket + 1) / BUCKETS)}`}
      />
    );
  return (
    <div class="lanes">
      <span />
      <div class="lane-axis muted">
        {TICKS.map((tick) => (
          <span>{at(tick / 4).slice(hasDays ? 5 : 11, 16)}</span>
        ))}
      </div>
      <span class="muted">Runs</span>
      {answer.timeline.map(({ job, counts }) => (
        <>
          <JobLink name={job} />
          <div class="lane" role="img" aria-label={`When ${job} fires`}>
            {counts.map(mark)}
          </div>
          <span>{count(counts.reduce((sum, number) => sum + Number(number), 0))}</span>
        </>
      ))}
    </div>
  );
}

const Source = ({ run, trigger, schedule }: Firing) =>
  run ? (
    <>
      {trigger === "TRIGGER_SUBMIT" ? "one-off" : word(trigger)} <RunLink id={run} />
    </>
  ) : (
    <Prose text={schedule} muted />
  );

const Queue = ({ queue, queue_paused }: Firing) =>
  queue_paused ? <Badge tone="warn">{queue} is paused</Badge> : <Clip text={queue} muted />;

export function Upcoming() {
  const query = useQueryString();
  const known = WINDOWS.find(([name]) => name === query.within);
  const [within, words, seconds] = known ?? WINDOWS[0];
  const { labels, ignored } = useLabels();
  const job = useSettled(query.job?.trim() ?? "", 200);
  const request = { job, labels, page: query.page, limit: PAGE_SIZE, buckets: BUCKETS };
  const upcoming = useLive("ListUpcoming", { ...request, within: `${seconds}s` }, { every: 5000 });
  return (
    <Page
      title="Upcoming"
      about="What schedules and one-offs will fire. Paused jobs are left out."
      actions={
        <>
          <SearchBox label="A job's whole name" name="job" />
          <LabelBox />
          <Segmented
            label="How far ahead"
            value={within}
            choices={WINDOWS.map(([name, words]) => [name, words] as const)}
            onChange={(within) => setFilter({ within })}
          />
        </>
      }
    >
      <IgnoredFilters
        filters={query.within && !known ? [...ignored, `within=${query.within}`] : ignored}
      />
      <Loaded query={upcoming}>
        {(answer) => (
          <>
            {answer.timeline.length > 0 && (
              <Card
                title="Timeline"
                note={
                  (Number(answer.jobs) > answer.timeline.length
                    ? `the first ${answer.timeline.length} of `
                    : "") + plural(answer.jobs, "job")
                }
              >
                <Timeline answer={answer} hasDays={seconds >= 86_400} />
              </Card>
            )}
            <Card title="Soonest first">
              <Table
                rows={answer.upcoming.map((firing, at) => ({ ...firing, at }))}
                id={(row) => String(row.at)}
                empty={<Empty icon={CalendarOff} title={`Nothing fires within ${words}`} />}
                columns={[
                  { head: "Job", width: 220, cell: (row) => <JobLink name={row.job} /> },
                  { head: "Due", width: 172, cell: (row) => <When time={row.due} /> },
                  { head: "In", width: 116, cell: (row) => <Ago time={row.due} ahead /> },
                  { head: "Queue", width: 160, cell: (row) => <Queue {...row} /> },
                  { head: "From", least: 240, cell: (row) => <Source {...row} /> },
                ]}
              />
              <Pager next={answer.next_page} />
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  );
}
