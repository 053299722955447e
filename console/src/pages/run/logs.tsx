import { Download } from "lucide-preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { ask } from "../../api/queries";
import type { LogText, Run } from "../../api/types";
import { useQueryString } from "../../lib/route";
import { isLive } from "../../lib/states";
import { sleep, untilVisible } from "../../lib/time";
import { Badge, Card } from "../../ui/basics";
import { SearchBox } from "../../ui/controls";
import { append, readable, sameSource, type LogBuffer } from "./log-buffer";

/** After this many answers in a row with more to come, reading waits to be asked on. */
const BURST = 8;
const DOWNLOAD_CHARACTERS = 100_000_000;

/** Follows a log with long polls, while the page is visible. */
function useLog(run: Run, task?: string) {
  const [buffer, setBuffer] = useState<LogBuffer>({ blocks: [], cut: false });
  const [phase, setPhase] = useState<"loading" | "following" | "finished" | "behind">("loading");
  const [error, setError] = useState<Error>();
  const [resumed, setResumed] = useState(0);
  const cursor = useRef("");
  const { id, ended } = run;

  // A retry changes `ended`, and so takes up a log that had finished.
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    async function follow() {
      for (let burst = 0, wait = "0s"; !signal.aborted;) {
        await untilVisible(signal);
        try {
          const answer = await ask("GetLogs", { id, task, cursor: cursor.current, wait }, signal);
          if (signal.aborted) return;
          cursor.current = answer.cursor;
          wait = "10s";
          setError(undefined);
          if (answer.logs.length) setBuffer((buffer) => append(buffer, answer.logs));
          if (answer.finished && !answer.more) return setPhase("finished");
          burst = answer.more ? burst + 1 : 0;
          if (burst === BURST) return setPhase("behind");
          setPhase("following");
          if (!answer.more) await sleep(250);
        } catch (error) {
          if (signal.aborted) return;
          setError(error as Error);
          await sleep(2000);
        }
      }
    }
    void follow();
    return () => stop.abort();
  }, [id, task, ended, resumed]);
  return { buffer, phase, error, setError, readOn: () => setResumed(resumed + 1) };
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
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts, { type: "text/plain" }));
  link.download = `${id}.log`;
  link.click();
  URL.revokeObjectURL(link.href);
}

export function Logs({ run, task, many }: { run: Run; task?: string; many: boolean }) {
  const { buffer, phase, error, setError, readOn } = useLog(run, task);
  const { find = "" } = useQueryString();
  const view = useRef<HTMLDivElement>(null);
  const atEnd = useRef(true);
  const blocks = useMemo(
    () =>
      buffer.blocks
        .map((block) => ({ ...block, text: readable(block.text, find) }))
        .filter(({ text }) => text),
    [buffer, find],
  );
  useLayoutEffect(() => {
    if (atEnd.current) view.current?.scrollTo(0, view.current.scrollHeight);
  }, [blocks]);

  const live = isLive(run.state);
  const nothing = buffer.blocks.length
    ? `No line contains “${find}”.`
    : live
      ? "No output yet."
      : "There is no output.";
  const tools = (
    <>
      {live && phase === "following" && !error && <Badge tone="busy">live</Badge>}
      <SearchBox label="Filter lines" name="find" keepPage />
      <button
        disabled={!buffer.blocks.length}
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
        {buffer.cut && <p class="muted">Earlier output is left out here. Download has it.</p>}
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
