import { Inbox } from "lucide-preact";
import { useLive } from "../../api/queries";
import { dateTime, instantOf, span } from "../../lib/format";
import { href } from "../../lib/route";
import { RUN_STATES, isLive, toneOf, word } from "../../lib/states";
import { Card, Key } from "../../ui/basics";
import { Empty, Loaded } from "../../ui/feedback";
import { durationOf } from "../runs";

const BARS = 40;
const FINISHED = RUN_STATES.filter((state) => !isLive(state));

/** The latest finished runs as bars: the colour is the outcome, and the height the duration. */
export function History({ job }: { job: string }) {
  const history = useLive("ListRuns", { filter: { job, states: FINISHED }, limit: BARS });
  return (
    <Card title="Recent runs" note="by duration">
      <Loaded query={history}>
        {({ runs }) => {
          if (!runs.length) return <Empty icon={Inbox} title="No run has finished yet" />;
          const longest = Math.max(...runs.map((run) => durationOf(run, 0) ?? 0));
          return (
            <figure class="history">
              <figcaption class="legend">
                {FINISHED.map(
                  (state) => [state, runs.filter((run) => run.state === state).length] as const,
                )
                  .filter(([, number]) => number)
                  .map(([state, number]) => (
                    <Key tone={toneOf(state)}>
                      {word(state)} <b>{number}</b>
                    </Key>
                  ))}
                <span class="muted">longest {span(longest)}</span>
              </figcaption>
              <div>
                {Array.from({ length: BARS }, (_, i) => runs[BARS - 1 - i]).map((run) => {
                  if (!run) return <i />;
                  const duration = durationOf(run, 0) ?? 0;
                  return (
                    <a
                      href={href(["runs", run.id])}
                      tabIndex={-1}
                      data-tone={toneOf(run.state)}
                      style={{ height: `${(100 * duration) / (longest || 1)}%` }}
                      title={`${run.id} ${word(run.state)} after ${span(duration)}, due ${run.due ? dateTime(instantOf(run.due)) : ""}`}
                    />
                  );
                })}
              </div>
            </figure>
          );
        }}
      </Loaded>
    </Card>
  );
}
