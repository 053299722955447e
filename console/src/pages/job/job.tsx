import { Pause, Pencil, Play, Rewind, Trash } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { FollowUp, GetJobResponse, Job, JobVersion } from "../../api/types";
import { count, span, spanOf } from "../../lib/format";
import { go, href, useQueryString } from "../../lib/route";
import { word } from "../../lib/states";
import { Ago, Badge, Card, Facts, JobLink, JobLinks, Page } from "../../ui/basics";
import { Diff, Value, Yaml } from "../../ui/code";
import { Action, Tabs } from "../../ui/controls";
import { Loaded } from "../../ui/feedback";
import { FireTimes, zoneOf } from "../../ui/schedule";
import { Why } from "../../ui/why";
import { JobBadge, scheduleOf, shapeOf } from "../jobs";
import { StepGraph } from "../run/graph";
import { RunList } from "../runs";
import { deleteJob, pauseJob, resumeJob, rollBack } from "./actions";
import { backfill } from "./backfill";
import { History } from "./history";
import { runNow } from "./run-now";

const TABS = ["Runs", "Definition", "Versions"];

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
  const tab = TABS.find((tab) => tab.toLowerCase() === query.tab) ?? "Runs";
  const actions = (
    <>
      <Action kind="danger" icon={Trash} onClick={() => deleteJob(name)}>
        Delete
      </Action>
      {spec?.schedule && !spec.schedule.after_last && (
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
        <Card title="Schedule" note={<Expression job={job} />}>
          <p class="lede">{scheduleOf(job)}</p>
          {job.paused ? (
            <p class="empty">Nothing fires until the job is resumed.</p>
          ) : (
            <FireTimes times={job.next.slice(0, 5)} zone={zoneOf(job)} />
          )}
        </Card>
        <Summary job={job} />
      </div>
      <Tabs
        current={tab}
        tabs={TABS.map((tab) => [tab, href(["jobs", name], { tab: tab.toLowerCase() })])}
      />
      {tab === "Runs" && <RunList job={name} />}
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
    </Page>
  );
}

/** A cron expression as it was written, with its dialect. */
function Expression({ job: { spec } }: { job: Job }) {
  const dialect = (["cron", "quartz", "spring"] as const).find((name) => spec?.schedule?.[name]);
  return dialect ? <code>{`${dialect}: ${spec?.schedule?.[dialect]}`}</code> : null;
}

/** Leaves out the URL, which may hold a password. The job file has it. */
function followUp(next?: FollowUp) {
  if (next?.job) return <JobLink name={next.job} />;
  return next && `an HTTP request${next.queue && `, from the queue ${next.queue}`}`;
}

function Summary({ job }: { job: Job }) {
  const { spec } = job;
  const attempts = spec?.retry?.attempts ?? 1;
  return (
    <Card title="Details">
      <Facts
        facts={[
          [
            "Queue",
            `${spec?.queue || "default"}${spec?.lane === "LANE_FAST" ? ", fast lane" : ""}`,
          ],
          ["Mode", shapeOf(job) || "single"],
          ["Timeout", spec?.timeout && span(spanOf(spec.timeout))],
          ["Attempts", attempts > 1 && `up to ${count(attempts)}`],
          ["Overlap", spec?.schedule && word(spec.overlap).replace("unspecified", "skip")],
          ["Lock", spec?.lock],
          ["Limit", spec?.limit],
          ["On success", followUp(spec?.on_success)],
          ["On failure", followUp(spec?.on_failure)],
          ["On finish", followUp(spec?.on_finish)],
          ["Follow-up of", job.named_by.length > 0 && <JobLinks names={job.named_by} />],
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
