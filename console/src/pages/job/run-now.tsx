// The dialog that starts one run of a job.
import { Plus } from "lucide-preact";
import { useState } from "preact/hooks";
import { ask, useLive } from "../../api/queries";
import type { Job } from "../../api/types";
import { fromField, inZone, isRepeated, noSuchTime, zoneName } from "../../lib/format";
import { pairsOfLines } from "../../lib/pairs";
import { go } from "../../lib/route";
import { Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";
import { Notice } from "../../ui/feedback";

const MOST_ROWS = 8;
const rowsFor = (text: string) => Math.min(MOST_ROWS, text.split("\n").length);

/** A text field turns every kind of line break into a line feed. */
const asInField = (text: string) => text.replace(/\r\n?/g, "\n");

/** A value may have several lines. While it has one, Enter submits and Shift Enter adds a line. */
function ValueField(props: { initial?: string; required?: boolean; label?: string }) {
  const { initial = "", required, label } = props;
  const [value, setValue] = useState(asInField(initial));
  function submitOnEnter(event: KeyboardEvent) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || value.includes("\n"))
      return;
    event.preventDefault();
    (event.currentTarget as HTMLTextAreaElement).form?.requestSubmit();
  }
  return (
    <>
      <textarea
        name="value"
        aria-label={label}
        rows={rowsFor(value)}
        spellcheck={false}
        required={required}
        placeholder={required ? "required" : undefined}
        value={value}
        onInput={(event) => setValue(event.currentTarget.value)}
        onKeyDown={submitOnEnter}
      />
      {initial.includes("\r") && value !== asInField(initial) && (
        <small class="muted">The default's carriage returns are sent as line feeds.</small>
      )}
    </>
  );
}

const defaultsOf = ({ spec }: Job) => new Map(Object.entries(spec?.params ?? {}));

function Parameters({ job }: { job: Job }) {
  const [extra, setExtra] = useState(0);
  const required = job.spec?.required_params ?? [];
  const defaults = defaultsOf(job);
  return (
    <fieldset class="parameters">
      <legend>Parameters</legend>
      {[...new Set([...required, ...defaults.keys()])].map((name) => (
        <label>
          <span class="mono">{name}</span>
          <input type="hidden" name="name" value={name} />
          <ValueField
            label={name}
            initial={defaults.get(name)}
            required={required.includes(name)}
          />
        </label>
      ))}
      {Array.from({ length: extra }, () => (
        <div>
          <input class="mono" name="name" aria-label="Parameter name" placeholder="name" />
          <ValueField label="Parameter value" />
        </div>
      ))}
      <button type="button" class="small" onClick={() => setExtra(extra + 1)}>
        <Plus size={13} /> Add a parameter
      </button>
    </fieldset>
  );
}

/** The parameters to send: those that were changed or added, and the required ones. */
function parametersOf(form: FormData, job: Job) {
  const values = (form.getAll("value") as string[]).map(asInField);
  const given = (form.getAll("name") as string[])
    .map((name, i) => [name.trim(), values[i] ?? ""] as const)
    .filter(([name, value]) => name || value);
  const twice = given.find(([name], i) => given.findIndex(([other]) => other === name) < i);
  if (twice) throw new Error(`The parameter “${twice[0]}” is given twice.`);
  const defaults = defaultsOf(job);
  return Object.fromEntries(
    given.flatMap(([name, value]): [string, string][] => {
      const initial = defaults.get(name);
      if (initial === undefined || asInField(initial) !== value) return [[name, value]];
      return job.spec?.required_params.includes(name) ? [[name, initial]] : [];
    }),
  );
}

/** The fields show the job as it was when the dialog opened, and the run takes it as it is. */
function Outdated({ shown }: { shown: Job }) {
  const { data, isFetchedAfterMount } = useLive("GetJob", { name: shown.name });
  const job = isFetchedAfterMount ? data?.job : undefined;
  if (!job || (job.revision === shown.revision && job.version === shown.version)) return null;
  return (
    <Notice tone="warn" title={`${job.author || "Someone"} has changed this job meanwhile.`}>
      The run uses version {job.version}, with its defaults for the values that you leave untouched.
    </Notice>
  );
}

function StartAt() {
  const [value, setValue] = useState("");
  const at = fromField(value);
  return (
    <>
      <Field label="Start at" hint={`${zoneName()}; empty for now`}>
        <input
          name="at"
          type="datetime-local"
          step={1}
          onInput={(event) => setValue(event.currentTarget.value)}
        />
      </Field>
      {at && isRepeated(Date.parse(at)) && (
        <Notice tone="warn" title="Clocks go back that day, and pass this time twice.">
          The run starts at the first, which is {inZone(Date.parse(at), "UTC")?.dateTime} UTC.
        </Notice>
      )}
    </>
  );
}

export const runNow = (job: Job) =>
  confirm({
    title: `Run ${job.name}`,
    verb: "Run",
    body: (
      <>
        <Outdated shown={job} />
        <Parameters job={job} />
        <details>
          <summary>Input, key and start time</summary>
          <Field label="Input">
            <textarea class="mono" name="input" rows={3} spellcheck={false} />
          </Field>
          <Field label="Idempotency key" hint="the same key gives the same run">
            <input name="key" />
          </Field>
          <StartAt />
        </details>
        <details>
          <summary>Tags and priority</summary>
          <Field label="Tags" hint="name=value, one a line">
            <textarea class="mono" name="tags" rows={2} spellcheck={false} />
          </Field>
          <Field label="Priority" hint="the highest goes first; empty for the job's">
            <input name="priority" type="number" min={-(2 ** 31)} max={2 ** 31 - 1} />
          </Field>
        </details>
      </>
    ),
    async act(field, form) {
      const at = fromField(field("at"));
      if (field("at") && !at) throw new Error(noSuchTime("Start at", field("at")));
      const params = parametersOf(form, job);
      const submission = {
        job: job.name,
        params,
        input: field("input"),
        key: field("key"),
        at,
        tags: pairsOfLines("Tags", field("tags")),
        priority: field("priority") ? Number(field("priority")) : undefined,
      };
      const [run] = (await ask("Submit", { runs: [submission] })).runs;
      go(["runs", run?.id ?? ""]);
      return run?.duplicate ? "That key has a run already. This is it." : `Created ${run?.id}.`;
    },
  });
