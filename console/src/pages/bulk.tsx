// Retries or cancels many runs: exactly those that were counted when the dialog opened.
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, call, type Request } from "../api/client";
import { warn } from "../api/queries";
import type { LeftOut, RunFilter } from "../api/types";
import { count, plural } from "../lib/format";
import { writePairs } from "../lib/pairs";
import { namespace } from "../lib/route";
import { isLive, word } from "../lib/states";
import { Question, openDialog } from "../ui/dialog";
import { Notice } from "../ui/feedback";
import { WHAT_CANCEL_DOES, WHAT_RETRY_DOES } from "./run/actions";

type Verb = "Retry" | "Cancel";
type Scope = Pick<Request<"RetryMany">, "namespace"> & { filter: RunFilter };

const IDS_A_CALL = 10_000;
/** Counting stops past this many, which bounds the browser's memory. */
const MOST_IDS = 1_000_000;
const PAST = { Retry: "Retried", Cancel: "Cancelled" };

/** How many runs were left out, by reason. */
type Reasons = Map<string, number>;

function tally(reasons: Reasons, more: LeftOut[]) {
  for (const { reason, count } of more)
    reasons.set(reason, (reasons.get(reason) ?? 0) + Number(count));
}

const sentences = (reasons: Reasons) =>
  [...reasons].map(([reason, number]) => `${plural(number, "run")} left out: ${reason}`);

async function findRuns(verb: Verb, scope: Scope, signal: AbortSignal) {
  const found = { ids: [] as string[], leftOut: new Map() as Reasons, more: false };
  let page = "";
  do {
    const answer = await call(`${verb}Many`, { ...scope, dry_run: true, page }, signal);
    if (answer.matched !== "0" && !answer.ids.length) {
      throw new Error("The leader is of an earlier release. Finish the upgrade, then try again.");
    }
    for (const id of answer.ids) found.ids.push(id);
    tally(found.leftOut, answer.left_out);
    page = answer.next_page;
  } while (page && found.ids.length < MOST_IDS);
  return { ...found, more: !!page };
}

type Found = Awaited<ReturnType<typeof findRuns>>;

function Matches({ verb, filter, found }: { verb: Verb; filter: RunFilter; found: Found }) {
  const retry = verb === "Retry";
  const states = filter.states.filter((state) => isLive(state) !== retry).map(word);
  const noun = `${states.join(" or ") || (retry ? "failed" : "unfinished")} run`;
  const marks = [
    writePairs(filter.tags) && `, tagged ${writePairs(filter.tags)}`,
    writePairs(filter.params) && `, with ${writePairs(filter.params)}`,
    filter.key && `, with the key ${filter.key}`,
  ].join("");
  return (
    <>
      <Notice
        tone="warn"
        title={`Found ${plural(found.ids.length, noun)} of ${filter.job || "any job"}${marks}.`}
      >
        {retry ? WHAT_RETRY_DOES : WHAT_CANCEL_DOES}{" "}
        {found.more
          ? "More runs match than can be handled at once: repeat this for the rest."
          : "Runs that come to match from now on are left alone."}
      </Notice>
      {sentences(found.leftOut).map((sentence) => (
        <Notice tone="idle" title={sentence} />
      ))}
    </>
  );
}

function Bulk({ verb, scope }: { verb: Verb; scope: Scope }) {
  const [found, setFound] = useState<Found>();
  const [error, setError] = useState<Error>();
  // After a failure, pressing the button again goes on from the call that failed.
  const done = useRef({ sent: 0, changed: 0, leftOut: new Map() as Reasons }).current;
  useEffect(() => {
    const stop = new AbortController();
    findRuns(verb, scope, stop.signal).then(setFound, setError);
    return () => stop.abort();
  }, [verb, scope]);

  async function act() {
    const all = found?.ids ?? [];
    for (; done.sent < all.length; done.sent += IDS_A_CALL) {
      const ids = all.slice(done.sent, done.sent + IDS_A_CALL);
      const answer = await call(`${verb}Many`, { ...scope, ids }).catch((error: ApiError) => {
        const before = done.changed ? `${PAST[verb]} ${plural(done.changed, "run")}. Then: ` : "";
        throw new ApiError(error.code, before + error.message);
      });
      done.changed += Number(answer.changed);
      tally(done.leftOut, answer.left_out);
    }
    warn(...sentences(done.leftOut));
    const of = done.changed < all.length ? `${count(done.changed)} of ` : "";
    return `${PAST[verb]} ${of}${plural(all.length, "run")}.`;
  }
  return (
    <Question
      title={`${verb} all runs that match the filters`}
      verb={`${verb} them`}
      danger={verb === "Cancel"}
      disabled={!found?.ids.length}
      act={act}
      body={
        found ? (
          <Matches verb={verb} filter={scope.filter} found={found} />
        ) : (
          <Notice tone={error ? "bad" : "busy"} title={error?.message ?? "Counting…"} />
        )
      }
    />
  );
}

export const bulk = (verb: Verb, filter: RunFilter) =>
  openDialog(<Bulk verb={verb} scope={{ namespace: namespace(), filter }} />);
