// The dialog that runs a day again. It lists the plan first, from a dry run.
import { useState } from "preact/hooks";
import { ask, useLive } from "../../api/queries";
import type { PlannedRun } from "../../api/types";
import { count, plural } from "../../lib/format";
import { badLines, readLines } from "../../lib/pairs";
import { useSettled } from "../../lib/time";
import { Prose, When } from "../../ui/basics";
import { Field } from "../../ui/controls";
import { Question, openDialog } from "../../ui/dialog";
import { Notice } from "../../ui/feedback";
import { Table } from "../../ui/table";

const LISTED = 200;

/** Such as "3 runs of 2 jobs". A row with no due time stands for no run. */
function extentOf(rows: PlannedRun[]) {
  const jobs = rows.filter(({ due }) => due).map(({ job }) => job);
  return `${plural(jobs.length, "run")} of ${plural(new Set(jobs).size, "job")}`;
}

const Plan = ({ rows }: { rows: PlannedRun[] }) => (
  <>
    <Notice tone="warn" title={`This creates ${extentOf(rows)}.`}>
      Each waits for the new runs before it. Earlier runs of that day stay on record.
    </Notice>
    <section class="plan" aria-label="Plan" tabIndex={0}>
      <Table
        rows={rows.slice(0, LISTED)}
        id={(row) => String(rows.indexOf(row))}
        columns={[
          { head: "Job", cell: ({ job }) => <Prose text={job} /> },
          {
            head: "Due",
            width: 220,
            cell: ({ due, note }) => (
              <>
                {due && <When time={due} />}
                {note && <Prose text={note} muted />}
              </>
            ),
          },
          { head: "After", cell: ({ after }) => <Prose text={after.join(", ")} muted /> },
        ]}
      />
    </section>
    {rows.length > LISTED && <p>These are the first {count(LISTED)}.</p>}
  </>
);

function Rerun({ job, day }: { job: string; day: string }) {
  const [typed, setTyped] = useState("");
  const params = readLines(typed);
  const settled = useSettled(typed, 200) === typed;
  const request = { job, day, params };
  const dryRun = useLive(
    "Rerun",
    { ...request, dry_run: true },
    { every: false, enabled: settled && !!params },
  );
  // The answer for earlier parameters is not what the button would do.
  const plan = params && !dryRun.isPlaceholderData ? dryRun.data?.runs : undefined;
  const problem = params ? dryRun.error?.message : badLines("Parameters");
  const body = (
    <>
      <p>Runs that day of this job again, and then of every job that is downstream of it.</p>
      <Field label="Parameters" hint="for every run; name=value, one a line">
        <textarea
          class="mono"
          rows={2}
          spellcheck={false}
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
      </Field>
      {problem ? (
        <Notice tone="warn" title={problem} />
      ) : plan ? (
        <Plan rows={plan} />
      ) : (
        <Notice tone="busy" title="Planning…" />
      )}
    </>
  );
  async function act() {
    const now = await ask("Rerun", { ...request, dry_run: true });
    if (JSON.stringify(now.runs) !== JSON.stringify(plan)) {
      await dryRun.refetch();
      throw new Error("Nothing was created: the plan has changed. This is the plan now.");
    }
    const made = await ask("Rerun", request);
    return `Created ${extentOf(made.runs)}.`;
  }
  return (
    <Question
      title={`Rerun ${day} from ${job}`}
      verb="Rerun"
      disabled={!!problem || !plan}
      body={body}
      act={act}
    />
  );
}

export const rerun = (job: string, day: string) => openDialog(<Rerun job={job} day={day} />);
