// A run's attempts on one time axis, each cut into its segments.
import { Clock } from "lucide-preact";
import { useState } from "preact/hooks";
import type { Attempt, Run, Task } from "../../api/types";
import { count, span } from "../../lib/format";
import { setQuery } from "../../lib/route";
import { MEANINGS, SEGMENTS, type Segment, drawn, headOf, segmentsOf } from "../../lib/segments";
import { isLive, toneOf, word } from "../../lib/states";
import { useNow } from "../../lib/time";
import { Card, Clip, Key, None } from "../../ui/basics";
import { Empty } from "../../ui/feedback";
import { Table } from "../../ui/table";

const FOLDED_ROWS = 12;
/** The API gives a run's latest attempts only, this many. */
const API_ATTEMPTS = 100;

type Row = ReturnType<typeof segmentsOf> & { attempt: Attempt };

/** What became of an attempt, or how far it has come. */
function remark({ state, error, progress, log_cut }: Attempt) {
  if (state === "ATTEMPT_STATE_RUNNING") {
    return progress ? `${Math.round(progress.fraction * 100)}% ${progress.message}` : "";
  }
  const ending =
    state === "ATTEMPT_STATE_SUCCEEDED" ? "" : [word(state), error].filter(Boolean).join(": ");
  return [ending, log_cut && "its log was cut"].filter(Boolean).join("; ");
}

function Track({ row, from, length }: { row: Row; from: number; length: number }) {
  const share = (ms: number) => `${(100 * ms) / length}%`;
  const note = remark(row.attempt);
  const width = (segment: Segment) => drawn(segment, (part) => row.lengths[part]);
  return (
    <>
      <span class="track" role="img" aria-label={word(row.attempt.state)}>
        <span style={{ width: share(row.start - from) }} />
        {SEGMENTS.filter((segment) => width(segment) > 0).map((segment) => (
          <i
            data-tone={segment === "execution" ? toneOf(row.attempt.state) : segment}
            style={{ width: share(width(segment)) }}
            title={`${segment}: ${span(row.lengths[segment])}`}
          />
        ))}
      </span>
      {note && <small title={note}>{note}</small>}
    </>
  );
}

export function Timeline({ run, task, many }: { run: Run; task?: Task | null; many: boolean }) {
  const now = useNow();
  const [unfolded, setUnfolded] = useState(false);
  const own = run.attempts.filter((attempt) => !task || attempt.task === task.name);
  const attempts = own.length || !task?.attempt ? own : [task.attempt];
  const rows = attempts
    .slice(unfolded ? 0 : -FOLDED_ROWS)
    .map((attempt) => ({ attempt, ...segmentsOf(attempt, now) }));
  const from = Math.min(...rows.map((row) => row.start));
  const length = Math.max(...rows.map((row) => row.end)) - from || 1;
  const axis = (
    <span class="axis">
      {[0, 0.5, 1].map((share) => (
        <span>{share ? span(length * share) : "0"}</span>
      ))}
    </span>
  );
  const name = ({ attempt }: Row) =>
    many ? (
      <button class="link" title={attempt.task} onClick={() => setQuery({ task: attempt.task })}>
        {attempt.task}
        {attempt.number > 1 && <span class="muted"> #{attempt.number}</span>}
      </button>
    ) : (
      `Attempt ${attempt.number}`
    );
  const note = task
    ? task.name
    : run.attempts.length >= API_ATTEMPTS && `the latest ${count(rows.length)} attempts`;
  return (
    <Card title="Timeline" note={note}>
      <Table
        rows={rows}
        id={({ attempt }) => `${attempt.task} ${attempt.number}`}
        empty={
          <Empty
            icon={Clock}
            title={isLive(run.state) ? "No attempt has started yet" : "No attempt was made"}
          />
        }
        columns={[
          { head: many ? "Task" : "Attempt", width: many ? 160 : 100, cell: name },
          {
            head: "Worker",
            width: 110,
            cell: ({ attempt }) => <Clip text={attempt.worker} muted />,
          },
          { head: axis, cell: (row) => <Track row={row} from={from} length={length} /> },
          ...SEGMENTS.map((segment) => ({
            head: <Key tone={segment}>{headOf(segment)}</Key>,
            hint: MEANINGS[segment],
            width: segment === "execution" ? 108 : segment === "dispatch" ? 94 : 84,
            right: true,
            cell: (row: Row) => (row.lengths[segment] ? span(row.lengths[segment]) : <None />),
          })),
        ]}
      />
      {attempts.length > FOLDED_ROWS && (
        <footer class="pager">
          <button class="small" onClick={() => setUnfolded(!unfolded)}>
            {unfolded ? "Show fewer" : `Show ${attempts.length - FOLDED_ROWS} earlier`}
          </button>
        </footer>
      )}
    </Card>
  );
}
