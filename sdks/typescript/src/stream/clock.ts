import { monotonic } from "../duration.js";
import type { Now } from "./attempts.js";

// `Date.now` has only whole milliseconds, so it is followed only once the two clocks have parted.
const MOST_DRIFT = 20;

let epoch = Date.now() - monotonic();

export function now(): Now {
  return { monotonic: monotonic(), epoch };
}

export function followWallClock(): void {
  const found = Date.now() - monotonic();
  if (Math.abs(found - epoch) > MOST_DRIFT) epoch = found;
}
