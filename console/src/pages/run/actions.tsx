// The dialogs that change a run.
import { ask } from "../../api/queries";
import { Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";

export const WHAT_CANCEL_DOES =
  "Running attempts are stopped, and waiting tasks never start. A handler that uses steps may " +
  "first undo its work. If the job has an on_finish follow-up, it runs.";

export const WHAT_RETRY_DOES =
  "The tasks that did not succeed run again, under the same task keys. They use the job's " +
  "current version, unless its steps or parameters no longer fit the run.";

export const cancelRun = (id: string) =>
  confirm({
    title: `Cancel ${id}`,
    verb: "Cancel the run",
    danger: true,
    body: <p>{WHAT_CANCEL_DOES}</p>,
    async act() {
      const { outcome } = await ask("Cancel", { id });
      return outcome === "CANCEL_OUTCOME_CANCELLED"
        ? `Cancelled ${id}.`
        : `${id} had already finished.`;
    },
  });

export const retryRun = (id: string) =>
  confirm({
    title: `Retry ${id}`,
    verb: "Retry",
    body: <p>{WHAT_RETRY_DOES}</p>,
    act: () => ask("RetryRun", { id }).then(() => `Retrying ${id}.`),
  });

export const retryFrom = (id: string, step: string) =>
  confirm({
    title: `Retry ${id} from ${step}`,
    verb: "Retry",
    body: (
      <p>
        This step and all after it run again, even those that succeeded, and under new keys: what
        they did before is done a second time. Earlier steps keep their results.
      </p>
    ),
    act: () => ask("RetryFrom", { id, step }).then(() => `Retrying ${id} from ${step}.`),
  });

export function sendSignal(run: string, name = "") {
  // One id for the dialog, so that Send is safe to press again after a lost answer.
  const id = crypto.getRandomValues(new BigUint64Array(2)).join("-");
  confirm({
    title: `Send a signal to ${run}`,
    verb: "Send",
    body: (
      <>
        <p>The run keeps the signal until one of its steps waits for this name.</p>
        <Field label="Name">
          <input name="name" required defaultValue={name} spellcheck={false} />
        </Field>
        <Field label="Data" hint="JSON, or empty">
          <textarea class="mono" name="data" rows={3} spellcheck={false} />
        </Field>
      </>
    ),
    async act(field) {
      const signal = { run, id, name: field("name"), data: field("data").trim() };
      const { duplicate } = await ask("SendSignal", { signal });
      return duplicate ? `${run} has had the first try already.` : `Sent ${signal.name} to ${run}.`;
    },
  });
}

/** Marks the whole run, or one of its tasks. */
export const mark = (id: string, task = "") =>
  confirm({
    title: `Mark ${task || id}`,
    verb: "Mark",
    body: (
      <>
        <p>
          Sets the outcome by hand. If the {task ? "task" : "run"} is still running, it is stopped
          and its processes are killed.
          {task && " A task marked succeeded lets the steps after it run."}
          {" When this ends the run, the job's follow-ups for that outcome run."}
        </p>
        <Field label="Outcome">
          <select name="outcome">
            <option>succeeded</option>
            <option>failed</option>
          </select>
        </Field>
      </>
    ),
    async act(field) {
      const state = field("outcome") === "failed" ? "RUN_STATE_FAILED" : "RUN_STATE_SUCCEEDED";
      await ask("Mark", { id, task, state });
      return `Marked ${task || id} as ${field("outcome")}.`;
    },
  });
