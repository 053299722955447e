import { useState } from "preact/hooks";
import type { Job, RunBrief } from "../api/types";
import { dateTime, exact, inZone, instantOf, zoneName } from "../lib/format";
import { href } from "../lib/route";
import { toneOf, word } from "../lib/states";
import { Ago } from "./basics";
import { Segmented } from "./controls";

/** Its one `schedule`, or its `schedules`. */
export const schedulesOf = ({ spec }: Job) =>
  spec?.schedule ? [spec.schedule] : (spec?.schedules ?? []);

export const zoneOf = (job: Job) => schedulesOf(job)[0]?.timezone || "UTC";

/** A weekday and a time in `zone`; in UTC, and marked so, if the browser does not know the zone. */
export function ZonedTime({ time, zone }: { time: string; zone: string }) {
  const shown = inZone(instantOf(time), zone);
  return (
    <>
      <span class="muted">{shown?.weekday}</span>
      <time dateTime={time} title={exact(instantOf(time))}>
        {shown?.dateTime ?? `${inZone(instantOf(time), "UTC")?.dateTime} UTC`}
      </time>
    </>
  );
}

/** The next times, in the viewer's zone or in the job's own. */
export function FireTimes({ times, zone }: { times: string[]; zone: string }) {
  const [whose, setWhose] = useState<"viewer" | "job">("viewer");
  if (!times.length) return null;
  return (
    <>
      <div class="zones muted">
        {zone === zoneName() ? (
          `Times in ${zone}`
        ) : (
          <Segmented
            label="Zone of the fire times"
            value={whose}
            onChange={setWhose}
            choices={[
              ["viewer", zoneName(), "Your zone"],
              ["job", zone, "The job's zone"],
            ]}
          />
        )}
      </div>
      <ol class="fire-times" aria-label="Fire times">
        {times.map((time) => (
          <li>
            <ZonedTime time={time} zone={whose === "job" ? zone : zoneName()} />
            <span class="muted">
              <Ago time={time} ahead />
            </span>
          </li>
        ))}
      </ol>
    </>
  );
}

/** A job's latest outcomes, the newest on the right. Failures are taller as well as red. */
export function Outcomes({ runs, slots }: { runs: RunBrief[]; slots: number }) {
  const failed = runs.filter((run) => run.state === "RUN_STATE_FAILED").length;
  return (
    <span
      class="outcomes"
      role="group"
      aria-label={`${failed} of the last ${runs.length} runs failed`}
    >
      {Array.from({ length: slots }, (_, i) => runs[slots - 1 - i]).map((run) =>
        run ? (
          <a
            href={href(["runs", run.id])}
            tabIndex={-1}
            data-tone={toneOf(run.state)}
            title={`${run.id} ${word(run.state)}, due ${run.due ? dateTime(instantOf(run.due)) : ""}`}
          />
        ) : (
          <i />
        ),
      )}
    </span>
  );
}
