import { useLive, useMayChange } from "../../api/queries";
import type { Change, CheckJobsResponse, FileError } from "../../api/types";
import { count, plural } from "../../lib/format";
import type { Tone } from "../../lib/states";
import { Badge, Card, JobLinks } from "../../ui/basics";
import { Diff } from "../../ui/code";
import { Notice } from "../../ui/feedback";
import { FireTimes, zoneOf } from "../../ui/schedule";
import { Sentence } from "../../ui/why";
import { scheduleOf } from "../jobs";
import { StepGraph } from "../run/graph";

const SHOWN = 5;

interface ProblemsProps {
  title: string;
  tone: Tone;
  errors: FileError[];
  onShow: (error: FileError) => void;
}

/** A file's errors, or its warnings. */
export const Problems = ({ title, tone, errors, onShow }: ProblemsProps) =>
  errors.length ? (
    <Card title={title} tools={<Badge tone={tone}>{count(errors.length)}</Badge>}>
      <ul class="problems" role={tone === "bad" ? "alert" : undefined}>
        {errors.map((error) => (
          <li>
            {error.line > 0 && (
              <button class="link" onClick={() => onShow(error)}>
                Line {error.line}
              </button>
            )}
            {error.field && <code>{error.field}</code>}
            <p>
              <Sentence text={error.cause} />
            </p>
          </li>
        ))}
      </ul>
    </Card>
  ) : null;

/** A checked file, as `Apply` takes it. */
export const contentsOf = ({ jobs, calendars }: CheckJobsResponse) => ({
  jobs: jobs.flatMap(({ spec }) => spec ?? []),
  calendars,
});

export const isReplacedCalendar = ({ kind, action }: Change) =>
  kind === "calendar" && action === "CHANGE_ACTION_UPDATED";

export function ChangeDiff({ change }: { change: Change }) {
  const total = Number(change.affected_count);
  return (
    <Card title="Changes" note={`to the ${change.kind} ${change.name}`}>
      {total > 0 && (
        <p class="affected" data-tone="warn">
          This changes when {plural(total, "stored job")} {total === 1 ? "fires" : "fire"}:{" "}
          <JobLinks names={change.affected_jobs} total={total} />.
        </p>
      )}
      {change.diff ? <Diff text={change.diff} /> : <p class="empty">The master gave no diff.</p>}
    </Card>
  );
}

interface PreviewProps {
  checked: CheckJobsResponse;
  editing?: string;
  /** The stored jobs that the file may replace. */
  replaces: string[];
  /** The edited job's revision: when it changes, so does the diff. */
  against?: string;
}

/** What a valid file would do: when it fires, and how it differs from what is stored. */
export function Preview({ checked, editing, replaces, against }: PreviewProps) {
  const { jobs } = checked;
  const { data, error } = useLive(
    "Apply",
    { ...contentsOf(checked), dry_run: true },
    { every: false, enabled: useMayChange(), variant: against },
  );
  const { changes = [], warnings = [] } = (!error && data) || {};
  const taken = changes.filter(
    ({ kind, name, action }) =>
      kind === "job" && !replaces.includes(name) && action !== "CHANGE_ACTION_CREATED",
  );
  const updated = changes.filter(
    (change) => change.action === "CHANGE_ACTION_UPDATED" && !taken.includes(change),
  );
  // The dry run repeats the file's own warnings, which are shown with their lines.
  const further = warnings.filter((text) => !checked.warnings.some((w) => text.includes(w.cause)));
  return (
    <>
      {error && <Notice tone="warn" title={error.message} />}
      {further.map((text) => (
        <Notice tone="warn" title={<Sentence text={text} />} />
      ))}
      {taken.map(({ name }) => (
        <Notice tone="warn" title={`A job named ${name} exists already.`}>
          Choose another name, or edit that job.
        </Notice>
      ))}
      {editing && !jobs.some(({ name }) => name === editing) && (
        <Notice tone="warn" title="A new name makes a new job.">
          {editing} stays as it is.
        </Notice>
      )}
      {updated.map((change) => (
        <ChangeDiff change={change} />
      ))}
      {jobs.slice(0, SHOWN).map((job) => (
        <Card title={job.name} tools={<Badge tone="good">valid</Badge>}>
          <p class="lede">{scheduleOf(job)}</p>
          <FireTimes times={job.next} zone={zoneOf(job)} />
          {!!job.spec?.steps.length && <StepGraph steps={job.spec.steps} />}
        </Card>
      ))}
      {jobs.length > SHOWN && <p class="muted">And {count(jobs.length - SHOWN)} more.</p>}
    </>
  );
}
