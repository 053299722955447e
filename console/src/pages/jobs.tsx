import { CalendarClock, Pause, Play, Plus, Search } from "lucide-preact";
import { useLive } from "../api/queries";
import type { Job, JobTrigger } from "../api/types";
import { count, plural } from "../lib/format";
import { go, useQueryString } from "../lib/route";
import { word } from "../lib/states";
import { useSettled } from "../lib/time";
import { Ago, Badge, Card, Clip, Count, JobLink, None, Page, Prose } from "../ui/basics";
import { Action, IgnoredFilters, SearchBox } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { LabelBox, LabelLinks, readLabels, useLabels } from "../ui/labels";
import { Outcomes, schedulesOf } from "../ui/schedule";
import { PAGE_SIZE, Pager, Table } from "../ui/table";
import { bulkJobs } from "./bulk";
import { pauseJob, resumeJob } from "./job/actions";
import { runNow } from "./job/run-now";

const RECENT = 16;

/** "4 steps", "sharded" and the like; nothing for a plain job. */
export function shapeOf({ spec }: Job) {
  if (spec?.steps.length) return plural(spec.steps.length, "step");
  const mode = spec?.fanout?.mode ?? "MODE_SINGLE";
  return mode === "MODE_SINGLE" || mode === "MODE_UNSPECIFIED" ? "" : word(mode);
}

function triggerWords({ event, webhook, kafka, job }: JobTrigger) {
  if (webhook) return "on a call of its webhook";
  if (kafka) return `on each record of topic ${kafka.topic}`;
  return job ? `when job ${job} succeeds` : `on the event ${event}`;
}

/** What starts the job: its schedules and its trigger. */
export function scheduleOf({ spec, schedule_words }: Job) {
  const causes = [schedule_words, spec?.trigger && triggerWords(spec.trigger)];
  const words = causes.filter(Boolean).join("; ") || "on request";
  return words.charAt(0).toUpperCase() + words.slice(1);
}

const startsItself = (job: Job) => schedulesOf(job).length > 0 || !!job.spec?.trigger;

export function JobBadge({ job }: { job: Job }) {
  if (job.broken)
    return (
      <Badge tone="bad" title={job.broken}>
        broken
      </Badge>
    );
  return job.paused ? (
    <Badge tone={job.self_paused ? "bad" : "warn"} title={job.pause_note}>
      {job.self_paused ? "self-paused" : "paused"}
    </Badge>
  ) : null;
}

const NewJob = () => (
  <Action kind="primary" icon={Plus} onClick={() => go(["new-job"])}>
    New job
  </Action>
);

const Name = ({ job }: { job: Job }) => (
  <>
    <span class="named">
      <JobLink name={job.name} />
      {shapeOf(job) && <span class="tag">{shapeOf(job)}</span>}
    </span>
    <LabelLinks labels={job.spec?.labels ?? {}} />
  </>
);

/** These go by the labels alone, so a search by name must not seem to narrow them. */
function ByLabel() {
  const { q, label } = useQueryString();
  const labels = readLabels(label);
  if (!label || !labels) return null;
  const refusal = !!q && "This goes by labels alone: clear the search first";
  return (
    <>
      <Action icon={Pause} refusal={refusal} onClick={() => bulkJobs("Pause", labels)}>
        Pause matching
      </Action>
      <Action icon={Play} refusal={refusal} onClick={() => bulkJobs("Resume", labels)}>
        Resume matching
      </Action>
    </>
  );
}

const RowActions = ({ job }: { job: Job }) => (
  <span class="row-actions">
    {(job.paused || startsItself(job)) && (
      <Action kind="small" onClick={() => (job.paused ? resumeJob : pauseJob)(job.name)}>
        {job.paused ? "Resume" : "Pause"}
      </Action>
    )}
    <Action kind="small" onClick={() => runNow(job)}>
      Run
    </Action>
  </span>
);

export function Jobs() {
  const { q = "", page } = useQueryString();
  const search = useSettled(q.trim(), 150);
  const { labels, ignored } = useLabels();
  const jobs = useLive("ListJobs", { search, labels, page, limit: PAGE_SIZE, recent: RECENT });
  const empty = Object.keys(labels).length ? (
    <Empty icon={Search} title="No job matches these filters" />
  ) : search ? (
    <Empty icon={Search} title={`No job's name contains “${search}”`} />
  ) : (
    <Empty icon={CalendarClock} title="No jobs yet">
      <p>
        Write one with New job, or apply a file with <code>duely apply -f jobs.yaml</code>.
      </p>
    </Empty>
  );
  return (
    <Page
      title="Jobs"
      badges={jobs.data && <span class="total">{count(jobs.data.total)}</span>}
      actions={
        <>
          <SearchBox label="Search jobs" />
          <LabelBox />
          <ByLabel />
          <NewJob />
        </>
      }
    >
      <IgnoredFilters filters={ignored} />
      <Card>
        <Loaded query={jobs}>
          {({ jobs, next_page }) => (
            <>
              <Table
                rows={jobs}
                id={(job) => job.name}
                empty={empty}
                columns={[
                  { head: "Job", width: 220, cell: (job) => <Name job={job} /> },
                  {
                    head: "Schedule",
                    least: 240,
                    cell: (job) => <Prose text={scheduleOf(job)} muted={!startsItself(job)} />,
                  },
                  {
                    head: "Next run",
                    width: 116,
                    cell: (job) =>
                      job.paused || job.broken ? (
                        <JobBadge job={job} />
                      ) : (
                        <Ago time={job.next[0]} ahead />
                      ),
                  },
                  {
                    head: "Queue",
                    width: 90,
                    cell: (job) => <Clip text={job.spec?.queue || "default"} muted />,
                  },
                  {
                    head: "Active",
                    hint: "Runs that are due and unfinished",
                    width: 64,
                    right: true,
                    cell: (job) =>
                      job.active === "0" ? (
                        <None />
                      ) : (
                        <Badge tone="busy">
                          <Count value={job.active} />
                        </Badge>
                      ),
                  },
                  {
                    head: "Recent runs",
                    width: 146,
                    cell: (job) => <Outcomes runs={job.recent} slots={RECENT} />,
                  },
                  {
                    head: <span class="unseen">Actions</span>,
                    width: 136,
                    right: true,
                    cell: (job) => <RowActions job={job} />,
                  },
                ]}
              />
              <Pager next={next_page} />
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
