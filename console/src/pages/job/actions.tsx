// The dialogs that change a job, or start its runs.
import { Plus } from "lucide-preact";
import { useState } from "preact/hooks";
import { ask, useLive } from "../../api/queries";
import type { Job } from "../../api/types";
import { fromField, plural, toField, zoneName } from "../../lib/format";
import { go } from "../../lib/route";
import { useSettled } from "../../lib/time";
import { Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";
import { Notice } from "../../ui/feedback";

function Parameters({ job: { spec } }: { job: Job }) {
  const [extra, setExtra] = useState(0);
  const required = spec?.required_params ?? [];
  const defaults = new Map(Object.entries(spec?.params ?? {}));
  return (
    <fieldset class="parameters">
      <legend>Parameters</legend>
      {[...new Set([...required, ...defaults.keys()])].map((name) => (
        <label>
          <span class="mono">{name}</span>
          <input type="hidden" name="name" value={name} />
          <input
            name="value"
            defaultValue={defaults.get(name)}
            required={required.includes(name)}
            placeholder={required.includes(name) ? "required" : undefined}
          />
        </label>
      ))}
      {Array.from({ length: extra }, () => (
        <div>
          <input class="mono" name="name" aria-label="Parameter name" placeholder="name" />
          <input name="value" aria-label="Parameter value" placeholder="value" />
        </div>
      ))}
      <button type="button" class="small" onClick={() => setExtra(extra + 1)}>
        <Plus size={13} /> Add a parameter
      </button>
    </fieldset>
  );
}

/** The parameters to send: all but those left at the job's default. */
function parametersOf(form: FormData, { spec }: Job) {
  const values = form.getAll("value") as string[];
  const given = (form.getAll("name") as string[])
    .map((name, i) => [name.trim(), values[i] ?? ""] as const)
    .filter(([name, value]) => name || value);
  const twice = given.find(([name], i) => given.findIndex(([other]) => other === name) < i);
  if (twice) throw new Error(`The parameter “${twice[0]}” is given twice.`);
  return Object.fromEntries(
    given.filter(
      ([name, value]) => spec?.params[name] !== value || spec.required_params.includes(name),
    ),
  );
}

export const runNow = (job: Job) =>
  confirm({
    title: `Run ${job.name}`,
    verb: "Run",
    body: (
      <>
        <Parameters job={job} />
        <details>
          <summary>Input, key and start time</summary>
          <Field label="Input">
            <textarea class="mono" name="input" rows={3} spellcheck={false} />
          </Field>
          <Field label="Idempotency key" hint="the same key gives the same run">
            <input name="key" />
          </Field>
          <Field label="Start at" hint={`${zoneName()}; empty for now`}>
            <input name="at" type="datetime-local" step={1} />
          </Field>
        </details>
      </>
    ),
    async act(field, form) {
      const params = parametersOf(form, job);
      const submission = {
        job: job.name,
        params,
        input: field("input"),
        key: field("key"),
        at: fromField(field("at")),
      };
      const [run] = (await ask("Submit", { runs: [submission] })).runs;
      go(["runs", run?.id ?? ""]);
      return run?.duplicate ? "That key has a run already. This is it." : `Created ${run?.id}.`;
    },
  });

export const NoteField = () => (
  <Field label="Note" hint="for whoever finds it paused">
    <input name="note" />
  </Field>
);

export const pauseJob = (name: string) =>
  confirm({
    title: `Pause ${name}`,
    verb: "Pause",
    body: (
      <>
        <p>Its schedule stops firing, and its waiting runs are held. Running attempts finish.</p>
        <NoteField />
      </>
    ),
    act: (field) => ask("PauseJob", { name, note: field("note") }).then(() => `Paused ${name}.`),
  });

export const resumeJob = (name: string) =>
  confirm({
    title: `Resume ${name}`,
    verb: "Resume",
    body: (
      <p>
        Its held runs start, and it fires again from its next due time. Times that passed during the
        pause do not run; backfill them if they should.
      </p>
    ),
    act: () => ask("ResumeJob", { name }).then(() => `Resumed ${name}.`),
  });

export const deleteJob = ({ name, pending }: Job) =>
  confirm({
    title: `Delete ${name}`,
    verb: "Delete",
    danger: true,
    body: (
      <p>
        This removes the job and its versions, and cannot be undone. Its finished runs stay in
        history.
        {pending !== "0" &&
          ` It has ${plural(pending, "unfinished run")}: those that wait are cancelled.`}
      </p>
    ),
    async act() {
      await ask("DeleteJob", { name });
      go(["jobs"]);
      return `Deleted ${name}.`;
    },
  });

export const rollBack = (name: string, version: number) =>
  confirm({
    title: `Roll back to version ${version}`,
    verb: "Roll back",
    body: (
      <p>
        The definition of version {version} becomes a new version of {name}. No version is lost.
      </p>
    ),
    act: () =>
      ask("RollbackJob", { name, version }).then(() => `Restored version ${version} of ${name}.`),
  });

function BackfillFields({ name }: { name: string }) {
  const [from, setFrom] = useState(() => toField(Date.now() - 86_400_000));
  const [to, setTo] = useState(() => toField(Date.now()));
  const range = { from: fromField(useSettled(from, 200)), to: fromField(useSettled(to, 200)) };
  const enabled = !!range.from && !!range.to;
  const { data, error } = useLive(
    "Backfill",
    { name, ...range, dry_run: true },
    { every: false, enabled },
  );
  return (
    <>
      <p>Creates one run for each time at which the schedule fires in this range, ends included.</p>
      <div class="halves">
        <Field label="From" hint={zoneName()}>
          <input
            name="from"
            type="datetime-local"
            step={1}
            required
            value={from}
            onInput={(e) => setFrom(e.currentTarget.value)}
          />
        </Field>
        <Field label="To" hint={zoneName()}>
          <input
            name="to"
            type="datetime-local"
            step={1}
            required
            value={to}
            onInput={(e) => setTo(e.currentTarget.value)}
          />
        </Field>
      </div>
      <Field label="Runs at once">
        <input name="parallel" type="number" min={1} max={10_000} defaultValue="1" required />
      </Field>
      {error ? (
        <Notice tone="warn" title={error.message} />
      ) : (
        <Notice
          tone="busy"
          title={data && enabled ? `This creates ${plural(data.count, "run")}.` : "…"}
        />
      )}
    </>
  );
}

export const backfill = (name: string) =>
  confirm({
    title: `Backfill ${name}`,
    verb: "Backfill",
    body: <BackfillFields name={name} />,
    async act(field) {
      const range = { from: fromField(field("from")), to: fromField(field("to")) };
      const { count } = await ask("Backfill", {
        name,
        ...range,
        parallel: Number(field("parallel")),
      });
      return `Created ${plural(count, "run")}.`;
    },
  });
