// The dialog that runs a schedule's past times. It lists them first, from a dry run.
import { useState } from "preact/hooks";
import { ask, useLive } from "../../api/queries";
import type { BackfillResponse, Job } from "../../api/types";
import { count, fromField, inZone, noSuchTime, plural, toField, zoneName } from "../../lib/format";
import { word } from "../../lib/states";
import { useSettled } from "../../lib/time";
import { RunLink } from "../../ui/basics";
import { Field, Segmented } from "../../ui/controls";
import { Question, openDialog } from "../../ui/dialog";
import { Notice } from "../../ui/feedback";
import { ZonedTime, zoneOf } from "../../ui/schedule";

const DAY_MS = 86_400_000;
const LISTED = 200;

const KINDS = {
  times: { labels: ["From", "To"], type: "datetime-local" },
  days: { labels: ["First day", "Last day"], type: "date" },
} as const;

type Kind = keyof typeof KINDS;
type Ends = [string, string];

/** The range as the API takes it, or why there is none. */
function rangeOf(kind: Kind, [first, last]: Ends) {
  if (!first || !last) return "Fill in both ends of the range.";
  if (kind === "days") return { first_day: first, last_day: last };
  const [from, to] = [fromField(first), fromField(last)];
  if (!from) return noSuchTime("From", first);
  return to ? { from, to } : noSuchTime("To", last);
}

const timesOf = (plan?: BackfillResponse) =>
  JSON.stringify([plan?.count, plan?.instants.map(({ due }) => due)]);

function Instants({ plan }: { plan: BackfillResponse }) {
  const { instants, timezone } = plan;
  const again = instants.filter(({ earlier }) => earlier).length;
  const end = (time = "") => inZone(Date.parse(time), timezone)?.dateTime ?? time;
  return (
    <>
      <Notice tone={again ? "warn" : "busy"} title={`This creates ${plural(plan.count, "run")}.`}>
        {plan.from && `From ${end(plan.from)} to ${end(plan.to)} in ${timezone}, the job's zone.`}
        {again > 0 && ` A run is on record already for ${count(again)} of these times.`}
      </Notice>
      {instants.length > 0 && (
        <ol class="fire-times instants" aria-label="Times to run" tabIndex={0}>
          {instants.slice(0, LISTED).map(({ due = "", earlier }) => (
            <li>
              <ZonedTime time={due} zone={timezone} />
              <span class="muted">
                {earlier && (
                  <>
                    <RunLink id={earlier.id} /> {word(earlier.state)}
                  </>
                )}
              </span>
            </li>
          ))}
        </ol>
      )}
      {plan.count > LISTED && <p>These are the first {LISTED}.</p>}
    </>
  );
}

function Backfill({ job }: { job: Job }) {
  const { name } = job;
  const [kind, setKind] = useState<Kind>("times");
  const [ends, setEnds] = useState((): Record<Kind, Ends> => {
    const yesterday = inZone(Date.now() - DAY_MS, zoneOf(job))?.dateTime.slice(0, 10) ?? "";
    return {
      times: [toField(Date.now() - DAY_MS), toField(Date.now())],
      days: [yesterday, yesterday],
    };
  });
  const typed = ends[kind];
  const range = rangeOf(kind, typed);
  const request = typeof range === "string" ? undefined : { name, ...range };
  const settled = useSettled(typed, 200) === typed;
  const dryRun = useLive(
    "Backfill",
    { ...request, dry_run: true },
    { every: false, enabled: settled && !!request },
  );
  // The answer for an earlier range is not what the button would do.
  const plan = request && !dryRun.isPlaceholderData ? dryRun.data : undefined;
  const problem = typeof range === "string" ? range : dryRun.error?.message;

  const body = (
    <>
      <p>Creates one run for each time at which the schedule fires in this range, ends included.</p>
      <div>
        <Segmented
          label="Kind of range"
          value={kind}
          onChange={setKind}
          choices={[
            ["times", "Exact times"],
            ["days", "Whole days"],
          ]}
        />
      </div>
      <div class="pair">
        {KINDS[kind].labels.map((label, i) => (
          <Field key={label} label={label} hint={kind === "days" ? zoneOf(job) : zoneName()}>
            <input
              type={KINDS[kind].type}
              step={1}
              required
              value={typed[i]}
              onInput={({ currentTarget: { value } }) =>
                setEnds({ ...ends, [kind]: typed.with(i, value) })
              }
            />
          </Field>
        ))}
      </div>
      <Field label="Runs at once">
        <input name="parallel" type="number" min={1} max={10_000} defaultValue="1" required />
      </Field>
      {problem ? (
        <Notice tone="warn" title={problem} />
      ) : plan ? (
        <Instants plan={plan} />
      ) : (
        <Notice tone="busy" title="Counting…" />
      )}
    </>
  );
  async function act(field: (name: string) => string) {
    // The ends that were shown, since a day that is not over goes on gaining times.
    // A leader of the first release does not give them.
    const agreed = plan?.to ? { name, from: plan.from, to: plan.to } : request;
    const now = await ask("Backfill", { ...agreed, dry_run: true });
    if (timesOf(now) !== timesOf(plan)) {
      await dryRun.refetch();
      throw new Error("Nothing was created: the schedule has changed. These are its times now.");
    }
    const made = await ask("Backfill", { ...agreed, parallel: Number(field("parallel")) });
    return `Created ${plural(made.count, "run")}.`;
  }
  return (
    <Question
      title={`Backfill ${name}`}
      verb="Backfill"
      disabled={!!problem || !plan?.count}
      body={body}
      act={act}
    />
  );
}

export const backfill = (job: Job) => openDialog(<Backfill job={job} />);
