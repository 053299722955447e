import { Pause, Pencil, Play, Rewind, TextCursorInput, Trash } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { FollowUp, GetJobResponse, Job, JobVersion, Schedule } from "../../api/types";
import { count, span, spanOf } from "../../lib/format";
import { writePairs } from "../../lib/pairs";
import { go, href, useQueryString } from "../../lib/route";
import { word } from "../../lib/states";
import { Ago, Badge, Card, Facts, JobLink, JobLinks, Page, When } from "../../ui/basics";
import { Diff, Value, Yaml } from "../../ui/code";
import { Action, Tabs } from "../../ui/controls";
import { LabelLinks } from "../../ui/labels";
import { Loaded } from "../../ui/feedback";
import { FireTimes, schedulesOf, zoneOf } from "../../ui/schedule";
import { Why } from "../../ui/why";
import { JobBadge, scheduleOf, shapeOf } from "../jobs";
import { StepGraph } from "../run/graph";
import { RunList } from "../runs";
import { JobTrends } from "../trends/trends";
import { deleteJob, pauseJob, renameJob, resumeJob, rollBack } from "./actions";
import { backfill } from "./backfill";
import { History } from "./history";
import { Keys, hasKeys, rateWords } from "./keys";
import { runNow } from "./run-now";
import { Needs, Trigger } from "./starts";

const TABS = ["Runs", "Trends", "Definition", "Versions"];

export function JobPage({ name }: { name: string }) {
  return (
    <Loaded query={useLive("GetJob", { name })}>
      {({ job, yaml }: GetJobResponse) => job && <Details job={job} yaml={yaml} />}
    </Loaded>
  );
}

function Details({ job, yaml }: { job: Job; yaml: string }) {
  const { name, spec } = job;
  const query = useQueryString();
  const tabs = hasKeys(job) ? [...TABS, "Keys"] : TABS;
  const tab = tabs.find((tab) => tab.toLowerCase() === query.tab) ?? "Runs";
  const actions = (
    <>
      <Action kind="danger" icon={Trash} onClick={() => deleteJob(name)}>
        Delete
      </Action>
      <Action icon={TextCursorInput} onClick={() => renameJob(name)}>
        Rename
      </Action>
      {schedulesOf(job).some((schedule) => !schedule.after_last) && (
        <Action icon={Rewind} onClick={() => backfill(job)}>
          Backfill
        </Action>
      )}
      <Action
        icon={job.paused ? Play : Pause}
        onClick={() => (job.paused ? resumeJob : pauseJob)(name)}
      >
        {job.paused ? "Resume" : "Pause"}
      </Action>
      <Action icon={Pencil} onClick={() => go(["jobs", name, "edit"])}>
        Edit
      </Action>
      <Action kind="primary" icon={Play} onClick={() => runNow(job)}>
        Run now
      </Action>
    </>
  );
  return (
    <Page
      title={name}
      trail={[<a href={href(["jobs"])}>Jobs</a>]}
      badges={<JobBadge job={job} />}
      about={spec?.description}
      actions={actions}
    >
      <Why subject={name} />
      <div class="thirds">
        <History job={name} />
        <Card title="Schedule" note={spec?.schedule && <Expression schedule={spec.schedule} />}>
          <p class="lede">{scheduleOf(job)}</p>
          <Schedules job={job} />
          {job.paused ? (
            <p class="empty">Nothing fires until the job is resumed.</p>
          ) : (
            <FireTimes times={job.next.slice(0, 5)} zone={zoneOf(job)} />
          )}
        </Card>
        <Summary job={job} />
      </div>
      <Trigger job={job} />
      <Needs job={job} />
      <Tabs
        current={tab}
        tabs={tabs.map((tab) => [tab, href(["jobs", name], { tab: tab.toLowerCase() })])}
      />
      {tab === "Runs" && <RunList job={name} />}
      {tab === "Trends" && <JobTrends name={name} />}
      {tab === "Definition" && (
        <>
          {!!spec?.steps.length && (
            <Card title="Steps">
              <StepGraph steps={spec.steps} />
            </Card>
          )}
          <Card title="Job file" note={`version ${job.version}`}>
            <Yaml text={yaml} />
          </Card>
          {job.state && (
            <Card title="State" note="left by the last successful run">
              <Value text={job.state} />
            </Card>
          )}
        </>
      )}
      {tab === "Versions" && <Versions job={job} />}
      {tab === "Keys" && <Keys job={job} />}
    </Page>
  );
}

/** A cron expression as it was written, with its dialect. */
function Expression({ schedule }: { schedule: Schedule }) {
  const dialect = (["cron", "quartz", "spring"] as const).find((name) => schedule[name]);
  return dialect ? <code>{`${dialect}: ${schedule[dialect]}`}</code> : null;
}

/** Each of several schedules, and one alone if it gives its runs parameters. */
function Schedules({ job }: { job: Job }) {
  const schedules = schedulesOf(job);
  if (schedules.length < 2 && !writePairs(schedules[0]?.params ?? {})) return null;
  return (
    <Facts
      facts={schedules.map((schedule, i) => [
        `Schedule ${i + 1}`,
        <>
          <Expression schedule={schedule} />
          {schedule.every && `every ${span(spanOf(schedule.every))}`}
          {schedule.at && <When time={schedule.at} />}
          {writePairs(schedule.params) && ` with ${writePairs(schedule.params)}`}
        </>,
      ])}
    />
  );
}

/** Leaves out the URL, which may hold a password. The job file has it. */
function followUp(next: FollowUp) {
  if (next.job) return <JobLink name={next.job} />;
  return `an HTTP request${next.queue && `, from the queue ${next.queue}`}`;
}

function followUps(first: FollowUp | undefined, more: FollowUp[] = []) {
  const all = first ? [first, ...more] : more;
  return all.length > 0 && all.flatMap((next, i) => [i > 0 && "; ", followUp(next)]);
}

/** Such as "2 for each {customer}". */
const byKey = (limit: string, key = "") => (key ? `${limit} for each ${key}` : limit);

function Summary({ job }: { job: Job }) {
  const { spec } = job;
  const isScheduled = schedulesOf(job).length > 0;
  const attempts = spec?.retry?.attempts ?? 1;
  return (
    <Card title="Details">
      <Facts
        facts={[
          [
            "Queue",
            `${spec?.queue || "default"}${spec?.lane === "LANE_FAST" ? ", fast lane" : ""}`,
          ],
          ["Labels", spec && writePairs(spec.labels) && <LabelLinks labels={spec.labels} />],
          ["Mode", shapeOf(job) || "single"],
          ["Timeout", spec?.timeout && span(spanOf(spec.timeout))],
          ["Attempts", attempts > 1 && `up to ${count(attempts)}`],
          ["Overlap", spec && isScheduled && word(spec.overlap).replace("unspecified", "skip")],
          ["Lock", spec?.lock],
          ["Limit", spec?.limit],
          [
            "Concurrency",
            !!spec?.concurrency && byKey(count(spec.concurrency), spec.concurrency_key),
          ],
          ["Rate", spec?.rate && byKey(rateWords(spec.rate), spec.rate_key)],
          ["Fair by", spec?.fair],
          ["Deadline", spec?.deadline && `${span(spanOf(spec.deadline))} after its due time`],
          ["On success", followUps(spec?.on_success, spec?.more_on_success)],
          ["On failure", followUps(spec?.on_failure, spec?.more_on_failure)],
          ["On finish", followUps(spec?.on_finish, spec?.more_on_finish)],
          ["On late", followUps(undefined, spec?.on_late)],
          ["Named by", job.named_by.length > 0 && <JobLinks names={[...new Set(job.named_by)]} />],
          [job.declared ? "Declared by" : "Owner", job.owner],
          ["Unfinished runs", count(job.pending)],
          [
            "Version",
            <>
              {job.version}
              {job.author && `, by ${job.author}`}, <Ago time={job.updated} />
            </>,
          ],
        ]}
      />
    </Card>
  );
}

function Version({ job, of: { version, author, time, diff } }: { job: Job; of: JobVersion }) {
  return (
    <Card
      title={`Version ${version}`}
      note={
        <>
          {author && `${author}, `}
          <Ago time={time} />
        </>
      }
      tools={
        version === job.version ? (
          <Badge tone="good">current</Badge>
        ) : (
          <Action kind="small" onClick={() => rollBack(job.name, version)}>
            Roll back to this
          </Action>
        )
      }
    >
      {diff ? (
        <Diff text={diff} />
      ) : (
        <p class="empty">There is no earlier version to compare it with.</p>
      )}
    </Card>
  );
}

const Versions = ({ job }: { job: Job }) => (
  <Loaded query={useLive("JobHistory", { name: job.name }, { every: 5000 })}>
    {({ versions, max_versions: most }) => (
      <>
        {versions.map((one) => (
          <Version key={one.version} job={job} of={one} />
        ))}
        {versions.length === most && (
          <p class="muted">A job keeps {count(most)} versions. Each new one drops the oldest.</p>
        )}
      </>
    )}
  </Loaded>
);
