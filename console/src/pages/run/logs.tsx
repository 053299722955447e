import { Download } from "lucide-preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { ask, outOfDate } from "../../api/queries";
import type { LogText, Run } from "../../api/types";
import { saveFile } from "../../lib/download";
import { useQueryString } from "../../lib/route";
import { isLive } from "../../lib/states";
import { sleep, untilVisible, useSettled } from "../../lib/time";
import { Badge, Card } from "../../ui/basics";
import { SearchBox } from "../../ui/controls";
import { Sentence } from "../../ui/why";
import { LineFilter, append, readable, sameSource, type LogBuffer } from "./log-buffer";

/** After this many answers in a row with more to come, reading waits to be asked on. */
const BURST = { plain: 8, filtered: 200 };
const DOWNLOAD_CHARACTERS = 100_000_000;

interface LogView {
  buffer: LogBuffer;
  /** "loading" lasts until all that there is has been read. */
  phase: "loading" | "following" | "finished" | "behind";
  /** The master's reason why nothing new comes. */
  notice: string;
}

const UNREAD: LogView = { buffer: { blocks: [], cut: false }, phase: "loading", notice: "" };

/**
 * Follows a log with long polls, while the page is visible. Only its end is kept, so each new
 * search reads it again from the start, and keeps the lines that match.
 */
function useLog(run: Run, task: string | undefined, search: string) {
  const reading = useMemo(
    () => ({
      cursor: "",
      kept: UNREAD.buffer,
      filter: search ? new LineFilter(search) : undefined,
    }),
    [search],
  );
  const [view, setView] = useState({ ...UNREAD, of: reading });
  const [error, setError] = useState<Error>();
  const [resumed, setResumed] = useState(0);
  const { id, ended } = run;

  // A retry changes `ended`, and so takes up a log that had finished.
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    const { filter } = reading;
    async function follow() {
      for (let burst = 0, wait = "0s"; !signal.aborted;) {
        await untilVisible(signal);
        try {
          const answer = await ask("GetLogs", { id, task, cursor: reading.cursor, wait }, signal);
          if (signal.aborted) return;
          const { logs, more, finished, notice } = answer;
          reading.cursor = answer.cursor;
          if (logs.length) reading.kept = append(reading.kept, filter?.take(logs) ?? logs);
          burst = more ? burst + 1 : 0;
          wait = more ? "0s" : "10s";
          const behind = burst === (filter ? BURST.filtered : BURST.plain);
          const phase = behind ? "behind" : more ? "loading" : finished ? "finished" : "following";
          const buffer = filter ? append(reading.kept, filter.rest()) : reading.kept;
          setError(undefined);
          setView({ buffer, phase, notice, of: reading });
          if (phase === "behind" || phase === "finished") return;
          if (!more) await sleep(250);
        } catch (error) {
          if (signal.aborted) return;
          setError(error as Error);
          await sleep(2000);
        }
      }
    }
    void follow();
    return () => stop.abort();
  }, [id, task, ended, resumed, reading]);
  const readOn = () => setResumed(resumed + 1);
  return { ...(view.of === reading ? view : UNREAD), error, setError, readOn };
}

const sourceOf = (log: LogText, many: boolean) =>
  `${many ? `${log.task}, attempt` : "Attempt"} ${log.attempt}`;

async function download(id: string, task: string | undefined, many: boolean) {
  const parts: string[] = [];
  let last: LogText | undefined;
  for (let cursor = "", size = 0, more = true; more;) {
    if (size > DOWNLOAD_CHARACTERS) {
      parts.push(`\n--- Cut here. For the rest: duely logs ${id} ---\n`);
      break;
    }
    const answer = await ask("GetLogs", { id, task, cursor });
    for (const log of answer.logs) {
      if (!sameSource(log, last)) parts.push(`${last ? "\n" : ""}--- ${sourceOf(log, many)} ---\n`);
      parts.push(log.text);
      size += log.text.length;
      last = log;
    }
    ({ cursor, more } = answer);
    if (!more && answer.notice) parts.push(`\n--- ${answer.notice} ---\n`);
  }
  saveFile(`${id}.log`, parts);
}

export function Logs({ run, task, many }: { run: Run; task?: string; many: boolean }) {
  const find = useSettled(useQueryString().find ?? "", 250);
  const { buffer, phase, notice, error, setError, readOn } = useLog(run, task, find);
  const stalled = outOfDate.useValue() || !!notice || !!error;
  const view = useRef<HTMLDivElement>(null);
  const atEnd = useRef(true);
  const blocks = useMemo(
    () =>
      buffer.blocks
        .map((block) => ({ ...block, text: readable(block.text) }))
        .filter(({ text }) => text),
    [buffer],
  );
  useLayoutEffect(() => {
    if (atEnd.current) view.current?.scrollTo(0, view.current.scrollHeight);
  }, [blocks]);

  const live = isLive(run.state);
  const nothing = find
    ? `No line ${phase === "finished" ? "" : "so far "}contains “${find}”.`
    : live
      ? "No output yet."
      : "There is no output.";
  const tools = (
    <>
      {live && phase === "following" && !stalled && <Badge tone="busy">live</Badge>}
      <SearchBox label="Filter lines" name="find" keepPage />
      <button
        disabled={!find && !buffer.blocks.length}
        onClick={() => void download(run.id, task, many).catch(setError)}
      >
        <Download size={14} /> Download
      </button>
    </>
  );
  return (
    <Card title="Log" note={task ?? (many && "all tasks")} tools={tools}>
      <div
        class="log"
        role="log"
        aria-live="off"
        tabIndex={0}
        ref={view}
        onScroll={({ currentTarget: log }) =>
          (atEnd.current = log.scrollHeight - log.scrollTop - log.clientHeight < 24)
        }
      >
        {buffer.cut && (
          <p class="muted">
            {find
              ? "Earlier matches are left out here. Download has them."
              : "Earlier output is left out here. The filter searches it, and Download has it."}
          </p>
        )}
        {blocks.map((block, i) => (
          <div key={block.id}>
            {!sameSource(block, blocks[i - 1]) && (many || run.attempt_count > 1) && (
              <h3>{sourceOf(block, many)}</h3>
            )}
            <pre>{block.text}</pre>
          </div>
        ))}
        {!blocks.length && <p class="muted">{phase === "loading" ? "…" : nothing}</p>}
      </div>
      {find && run.attempts.some((one) => one.log_cut && (!task || one.task === task)) && (
        <p class="pager">Part of this log was too long to keep, and so is not searched.</p>
      )}
      {notice && (
        <p class="pager inked" data-tone="warn" role="status">
          <span>
            <Sentence text={notice} />
          </span>
        </p>
      )}
      {error && (
        <p class="pager" role="alert">
          {error.message}
        </p>
      )}
      {phase === "behind" && (
        <footer class="pager">
          <span>
            This log is long, and goes on.
            {many && !task && " Choose a task to see only its output."}
          </span>
          <button onClick={readOn}>Read on</button>
        </footer>
      )}
    </Card>
  );
}
