// The end of a log, in blocks that the browser lays out one at a time.
import type { LogText } from "../../api/types";

const KEPT_CHARACTERS = 400_000;
const KEPT_BLOCKS = 500;
const BLOCK_CHARACTERS = 8000;

export interface Block extends LogText {
  id: number;
}

export interface LogBuffer {
  blocks: Block[];
  /** Whether earlier output was dropped to stay within the bounds. */
  cut: boolean;
}

export const sameSource = (a: LogText, b?: LogText) =>
  a.task === b?.task && a.attempt === b.attempt;

export function append(buffer: LogBuffer, logs: LogText[]): LogBuffer {
  const blocks = [...buffer.blocks];
  for (const log of logs) {
    const last = blocks.at(-1);
    // A full block still takes the rest of its last line.
    const open = last && (last.text.length < BLOCK_CHARACTERS || !last.text.endsWith("\n"));
    if (open && sameSource(log, last))
      blocks[blocks.length - 1] = { ...last, text: last.text + log.text };
    else blocks.push({ ...log, id: (last?.id ?? 0) + 1 });
  }
  const kept: Block[] = [];
  let room = KEPT_CHARACTERS;
  for (const block of blocks.toReversed().slice(0, KEPT_BLOCKS)) {
    if (room <= 0) break;
    kept.push(block.text.length > room ? { ...block, text: block.text.slice(-room) } : block);
    room -= block.text.length;
  }
  return { blocks: kept.reverse(), cut: buffer.cut || room < 0 || kept.length < blocks.length };
}

// eslint-disable-next-line no-control-regex -- terminal escapes start with a control character
const ESCAPES = /\x1b\[[0-9;?]*[ -/]*[@-~]/g;

/** The text without terminal colours, and only the lines that contain `search`. */
export function readable(text: string, search = "") {
  const plain = text.replace(ESCAPES, "").replace(/\r\n?/g, "\n");
  if (!search) return plain;
  const lines = plain
    .split("\n")
    .filter((line) => line.toLowerCase().includes(search.toLowerCase()));
  return lines.join("\n");
}

/** A line longer than this is searched in pieces of this size. */
const LONGEST_LINE = 64_000;

/**
 * Picks the lines that contain `search` out of a log as it arrives. A line can come in several
 * pieces, with other tasks' output between them, so each attempt's last line is held until it ends.
 */
export class LineFilter {
  private readonly unfinished = new Map<string, LogText>();

  constructor(private readonly search: string) {}

  /** The matching lines that `logs` complete. */
  take(logs: LogText[]) {
    const whole: LogText[] = [];
    for (const log of logs) {
      const source = `${log.attempt} ${log.task}`;
      const text = (this.unfinished.get(source)?.text ?? "") + log.text;
      let end = Math.max(text.lastIndexOf("\n"), text.lastIndexOf("\r")) + 1;
      let next = end;
      // The pieces of a long line overlap by just too little to hold a match.
      if (text.length - end > LONGEST_LINE) {
        [end, next] = [text.length, text.length - this.search.length + 1];
      }
      whole.push({ ...log, text: text.slice(0, end) });
      this.unfinished.delete(source);
      if (next < text.length) this.unfinished.set(source, { ...log, text: text.slice(next) });
    }
    for (const [source, log] of this.unfinished) {
      if (this.unfinished.size <= KEPT_BLOCKS) break;
      this.unfinished.delete(source);
      whole.push(log);
    }
    return this.matching(whole);
  }

  /** The matching lines that have no line break yet, and may never get one. */
  rest() {
    return this.matching([...this.unfinished.values()]);
  }

  private matching(logs: LogText[]) {
    return logs.flatMap((log) => {
      const lines = readable(log.text, this.search);
      return lines ? [{ ...log, text: `${lines}\n` }] : [];
    });
  }
}
