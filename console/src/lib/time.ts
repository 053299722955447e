import { useEffect, useState } from "preact/hooks";
import { createStore } from "./store";

const ticks = createStore(0);
setInterval(() => document.hidden || ticks.set(Date.now()), 1000);

/** The time, which renders the component again each second while the page is visible. */
export function useNow() {
  ticks.useValue();
  return Date.now();
}

/** `value`, once it has stayed the same for `ms`. */
export function useSettled<T>(value: T, ms: number) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), ms);
    return () => clearTimeout(timer);
  }, [value, ms]);
  return settled;
}

/** How long the master may take before the console says that it is slow. */
const SLOW_MS = 4000;

/** Whether `waiting` has been true for several seconds on end. */
export function useSlow(waiting: boolean) {
  const [slow, setSlow] = useState(false);
  useEffect(() => {
    if (!waiting) return setSlow(false);
    const timer = setTimeout(() => setSlow(true), SLOW_MS);
    return () => clearTimeout(timer);
  }, [waiting]);
  return waiting && slow;
}

export const sleep = (ms: number) => new Promise((wake) => setTimeout(wake, ms));

export async function untilVisible(signal: AbortSignal) {
  while (document.hidden) {
    await new Promise((wake) => {
      document.addEventListener("visibilitychange", wake, { once: true, signal });
    });
  }
}
