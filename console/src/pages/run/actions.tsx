// The dialogs that change a run.
import { ask } from "../../api/queries";
import { Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";

export const WHAT_CANCEL_DOES =
  "Running attempts are stopped, and waiting tasks never start. If the job has an on_finish " +
  "follow-up, it runs.";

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
