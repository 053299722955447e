import { useLive, useMayChange } from "../../api/queries";
import type { CheckJobsResponse, FileError } from "../../api/types";
import { count, zoneName } from "../../lib/format";
import { Badge, Card } from "../../ui/basics";
import { Diff } from "../../ui/code";
import { Notice } from "../../ui/feedback";
import { FireTimes } from "../../ui/schedule";
import { Sentence } from "../../ui/why";
import { scheduleOf } from "../jobs";
import { StepGraph } from "../run/graph";

const SHOWN = 5;

export const Problems = ({
  errors,
  onShow,
}: {
  errors: FileError[];
  onShow: (error: FileError) => void;
}) => (
  <Card title="Problems" tools={<Badge tone="bad">{count(errors.length)}</Badge>}>
    <ul class="problems" role="alert">
      {errors.slice(0, 50).map((error) => (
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
);

/** What a valid file would do: when it fires, and how it differs from what is stored. */
export function Preview({
  checked: { jobs, calendars },
  editing,
}: {
  checked: CheckJobsResponse;
  editing?: string;
}) {
  const request = { jobs: jobs.flatMap(({ spec }) => spec ?? []), calendars, dry_run: true };
  const { data, error } = useLive("Apply", request, { every: false, enabled: useMayChange() });
  const changes = error ? [] : (data?.changes ?? []);
  const taken = changes.find(
    (c) => c.kind === "job" && c.name !== editing && c.action !== "CHANGE_ACTION_CREATED",
  );
  const diffs = changes.filter(
    (change) => change.action === "CHANGE_ACTION_UPDATED" && change !== taken,
  );
  return (
    <>
      {error && <Notice tone="warn" title={error.message} />}
      {taken && (
        <Notice tone="warn" title={`A job named ${taken.name} exists already.`}>
          Choose another name, or edit that job.
        </Notice>
      )}
      {editing && !jobs.some(({ name }) => name === editing) && (
        <Notice tone="warn" title="A new name makes a new job.">
          {editing} stays as it is.
        </Notice>
      )}
      {jobs.slice(0, SHOWN).map((job) => (
        <Card
          title={job.name}
          note={job.next.length > 0 && `times in ${zoneName()}`}
          tools={<Badge tone="good">valid</Badge>}
        >
          <p class="lede">{scheduleOf(job)}</p>
          {job.next.length > 0 && <FireTimes times={job.next} />}
          {!!job.spec?.steps.length && <StepGraph steps={job.spec.steps} />}
        </Card>
      ))}
      {jobs.length > SHOWN && <p class="muted">And {count(jobs.length - SHOWN)} more.</p>}
      {diffs.slice(0, SHOWN).map((change) => (
        <Card title="Changes" note={`to the ${change.kind} ${change.name}`}>
          <Diff text={change.diff} />
        </Card>
      ))}
    </>
  );
}
