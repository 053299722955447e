import type { RunBrief } from "../api/types";
import { dateTime, instantOf, weekday } from "../lib/format";
import { href } from "../lib/route";
import { toneOf, word } from "../lib/states";
import { Ago, When } from "./basics";

export const FireTimes = ({ times }: { times: string[] }) => (
  <ol class="fire-times" aria-label="Fire times">
    {times.map((time) => (
      <li>
        <span class="muted">{weekday(instantOf(time))}</span>
        <When time={time} />
        <span class="muted">
          <Ago time={time} ahead />
        </span>
      </li>
    ))}
  </ol>
);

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
