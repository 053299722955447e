// Retries, cancels or marks the runs that a filter matches, and pauses or resumes jobs by label.
import { useMemo, useState } from "preact/hooks";
import { call } from "../api/client";
import type { RunFilter } from "../api/types";
import { plural } from "../lib/format";
import { writePairs } from "../lib/pairs";
import { namespace } from "../lib/route";
import { isLive, word } from "../lib/states";
import { Bulk, type BulkAction } from "../ui/bulk";
import { Field, Segmented } from "../ui/controls";
import { openDialog } from "../ui/dialog";
import { WHAT_CANCEL_DOES, WHAT_RETRY_DOES } from "./run/actions";

type Labels = Record<string, string>;

const labelled = (labels: Labels) => writePairs(labels) && ` labelled ${writePairs(labels)}`;

/** `states` are those of the filter that the action applies to, and `usual` stands in for none. */
function runWords(filter: RunFilter, states: RunFilter["states"], usual: string) {
  const marks = [
    labelled(filter.labels),
    writePairs(filter.tags) && `, tagged ${writePairs(filter.tags)}`,
    writePairs(filter.params) && `, with ${writePairs(filter.params)}`,
    filter.key && `, with the key ${filter.key}`,
  ].join("");
  const noun = `${states.map(word).join(" or ") || usual} run`;
  return (number: number) => `${plural(number, noun)} of ${filter.job || "any job"}${marks}`;
}

export function bulk(verb: "Retry" | "Cancel", filter: RunFilter) {
  const retry = verb === "Retry";
  const scope = { namespace: namespace(), filter };
  const states = filter.states.filter((state) => isLive(state) !== retry);
  const action: BulkAction = {
    verb,
    past: retry ? "Retried" : "Cancelled",
    noun: "run",
    danger: !retry,
    words: runWords(filter, states, retry ? "failed" : "unfinished"),
    effect: retry ? WHAT_RETRY_DOES : WHAT_CANCEL_DOES,
    dryRun: (page, signal) => call(`${verb}Many`, { ...scope, dry_run: true, page }, signal),
    change: (ids) => call(`${verb}Many`, { ...scope, ids }),
  };
  openDialog(<Bulk action={action} />);
}

const OUTCOMES = [
  ["RUN_STATE_SUCCEEDED", "Succeeded"],
  ["RUN_STATE_FAILED", "Failed"],
] as const;

function MarkMany({ namespace, filter }: { namespace: string; filter: RunFilter }) {
  const [mark, setMark] = useState<(typeof OUTCOMES)[number][0]>("RUN_STATE_SUCCEEDED");
  const action = useMemo((): BulkAction => {
    const scope = { namespace, filter, mark };
    return {
      verb: "Mark",
      past: "Marked",
      noun: "run",
      danger: true,
      words: runWords(filter, filter.states, mark === "RUN_STATE_FAILED" ? "unfinished" : "failed"),
      effect: `Each ends as ${word(mark)}: its running attempts are stopped, and its follow-ups run.`,
      dryRun: (page, signal) => call("MarkMany", { ...scope, dry_run: true, page }, signal),
      change: (ids) => call("MarkMany", { ...scope, ids }),
    };
  }, [namespace, filter, mark]);
  return (
    <Bulk action={action}>
      <div class="actions">
        Mark them as
        <Segmented label="Outcome" value={mark} choices={OUTCOMES} onChange={setMark} />
      </div>
    </Bulk>
  );
}

export const markMany = (filter: RunFilter) =>
  openDialog(<MarkMany namespace={namespace()} filter={filter} />);

export function bulkJobs(verb: "Pause" | "Resume", labels: Labels) {
  const pause = verb === "Pause";
  const scope = { namespace: namespace(), labels };
  const action: BulkAction = {
    verb,
    past: `${verb}d`,
    noun: "job",
    words: (number) => plural(number, "job") + labelled(labels),
    effect: pause
      ? "Their schedules stop firing, and their waiting runs are held. Running attempts finish."
      : "Their held runs start, and they fire again from their next due times.",
    dryRun: (page, signal) => call(`${verb}Jobs`, { ...scope, dry_run: true, page }, signal),
    change: (names, field) => call(`${verb}Jobs`, { ...scope, names, note: field("note") }),
  };
  openDialog(
    <Bulk action={action}>
      {pause && (
        <Field label="Note" hint="for whoever finds them paused">
          <input name="note" />
        </Field>
      )}
    </Bulk>,
  );
}
