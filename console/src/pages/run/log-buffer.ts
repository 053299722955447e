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
export function readable(text: string, search: string) {
  const plain = text.replace(ESCAPES, "").replace(/\r\n?/g, "\n");
  if (!search) return plain;
  const lines = plain
    .split("\n")
    .filter((line) => line.toLowerCase().includes(search.toLowerCase()));
  return lines.join("\n");
}
