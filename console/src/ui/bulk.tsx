// A dialog that changes many runs or jobs: exactly those that were counted when it opened.
import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { ApiError } from "../api/client";
import { warn } from "../api/queries";
import type { BulkResponse, LeftOut } from "../api/types";
import { count, plural } from "../lib/format";
import { Question } from "./dialog";
import { Notice } from "./feedback";

const IDS_A_CALL = 10_000;
/** Counting stops past this many, which bounds the browser's memory. */
const MOST_IDS = 1_000_000;

export interface BulkAction {
  verb: string;
  past: string;
  noun: "run" | "job";
  danger?: boolean;
  /** Names this many of those that match. */
  words: (number: number) => string;
  /** What the action does to each. */
  effect: string;
  dryRun: (page: string, signal: AbortSignal) => Promise<BulkResponse>;
  change: (ids: string[], field: (name: string) => string) => Promise<BulkResponse>;
}

/** How many were left out, by reason. */
type Reasons = Map<string, number>;

function tally(reasons: Reasons, more: LeftOut[]) {
  for (const { reason, count } of more)
    reasons.set(reason, (reasons.get(reason) ?? 0) + Number(count));
}

const sentences = (noun: string, reasons: Reasons) =>
  [...reasons].map(([reason, number]) => `${plural(number, noun)} left out: ${reason}`);

async function find(action: BulkAction, signal: AbortSignal) {
  const found = { action, ids: [] as string[], leftOut: new Map() as Reasons, more: false };
  let page = "";
  do {
    const answer = await action.dryRun(page, signal);
    if (answer.matched !== "0" && !answer.ids.length) {
      throw new Error("The leader is of an earlier release. Finish the upgrade, then try again.");
    }
    for (const id of answer.ids) found.ids.push(id);
    tally(found.leftOut, answer.left_out);
    page = answer.next_page;
  } while (page && found.ids.length < MOST_IDS);
  return { ...found, more: !!page };
}

type Found = Awaited<ReturnType<typeof find>>;

const Matches = ({ action: { noun, words, effect }, ids, leftOut, more }: Found) => (
  <>
    <Notice tone="warn" title={`Found ${words(ids.length)}.`}>
      {effect}{" "}
      {more
        ? `More ${noun}s match than can be handled at once: repeat this for the rest.`
        : `${noun === "run" ? "Runs" : "Jobs"} that come to match from now on are left alone.`}
    </Notice>
    {sentences(noun, leftOut).map((sentence) => (
      <Notice tone="idle" title={sentence} />
    ))}
  </>
);

/** It counts again whenever `action` is another. `children` are the form's fields. */
export function Bulk({ action, children }: { action: BulkAction; children?: ComponentChildren }) {
  const { verb, past, noun } = action;
  const [last, setLast] = useState<Found>();
  const [error, setError] = useState<Error>();
  const found = last?.action === action ? last : undefined;
  // After a failure, pressing the button again goes on from the call that failed.
  const done = useMemo(
    () => ({ action, sent: 0, changed: 0, leftOut: new Map() as Reasons }),
    [action],
  );
  useEffect(() => {
    const stop = new AbortController();
    setError(undefined);
    find(action, stop.signal).then(setLast, (error: Error) => {
      if (!stop.signal.aborted) setError(error);
    });
    return () => stop.abort();
  }, [action]);

  async function act(field: (name: string) => string) {
    const all = found?.ids ?? [];
    for (; done.sent < all.length; done.sent += IDS_A_CALL) {
      const ids = all.slice(done.sent, done.sent + IDS_A_CALL);
      const answer = await done.action.change(ids, field).catch((error: ApiError) => {
        const before = done.changed ? `${past} ${plural(done.changed, noun)}. Then: ` : "";
        throw new ApiError(error.code, before + error.message);
      });
      done.changed += Number(answer.changed);
      tally(done.leftOut, answer.left_out);
    }
    warn(...sentences(noun, done.leftOut));
    const of = done.changed < all.length ? `${count(done.changed)} of ` : "";
    return `${past} ${of}${plural(all.length, noun)}.`;
  }
  return (
    <Question
      title={`${verb} all ${noun}s that match the filters`}
      verb={`${verb} them`}
      danger={action.danger}
      disabled={!found?.ids.length}
      act={act}
      body={
        <>
          {children}
          {found ? (
            <Matches {...found} />
          ) : (
            <Notice tone={error ? "bad" : "busy"} title={error?.message ?? "Counting…"} />
          )}
        </>
      }
    />
  );
}
