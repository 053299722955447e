/** Writing protobuf's binary format. */

import { BinaryWriter } from "@bufbuild/protobuf/wire";

const LARGEST_KEPT = 256 << 10;

// A new writer's buffer costs more than most messages do.
let spare: BinaryWriter | undefined;

/** The bytes that `write` gives to a writer. */
export function written(write: (writer: BinaryWriter) => unknown): Uint8Array {
  const writer = spare ?? new BinaryWriter();
  spare = undefined;
  write(writer);
  const bytes = writer.finish();
  if (bytes.length <= LARGEST_KEPT) spare = writer;
  return bytes;
}
