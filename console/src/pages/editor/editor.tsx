import { Check } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { hasCode } from "../../api/client";
import { useLive } from "../../api/queries";
import type { FileError, Job } from "../../api/types";
import { href } from "../../lib/route";
import { useSettled } from "../../lib/time";
import { Card, JobLink, Page } from "../../ui/basics";
import { Action } from "../../ui/controls";
import { NoAnswerYet, Refusal, confirm, failedUnseen } from "../../ui/dialog";
import { Loaded, Notice, errorOf } from "../../ui/feedback";
import { useDraftStore, type Base, type Draft } from "./draft";
import { Preview, Problems } from "./preview";
import { currentPage, save } from "./save";
import { Source, showError } from "./source";
import { TEMPLATES } from "./templates";

export const Editor = ({ name }: { name?: string }) =>
  name ? <Existing name={name} /> : <Form stored={{ text: TEMPLATES.Cron, bases: [] }} />;

/** The job as it stands, or its absence. */
const baseOf = (name: string, job?: Job): Base => ({
  name,
  version: job?.version ?? 0,
  revision: job?.revision ?? "",
});

/** Once there is text on screen or in a draft, it stays, whatever becomes of the job. */
function Existing({ name }: { name: string }) {
  const query = useLive("GetJob", { name });
  const { draft } = useDraftStore(name).useValue();
  const { data } = query;
  const stored = data ? { text: data.yaml, bases: [baseOf(name, data.job)] } : draft;
  if (!stored) return <Loaded query={query}>{() => null}</Loaded>;
  const deleted = hasCode(errorOf(query), "not_found");
  return (
    <Form name={name} job={deleted ? undefined : data?.job} deleted={deleted} stored={stored} />
  );
}

interface ConflictProps {
  base: Base;
  /** Unset when it was deleted. */
  job?: Job;
  onKeep: () => void;
}

/** Says what became of the job since the draft began. */
function Conflict({ base, job, onKeep }: ConflictProps) {
  const keep = <button onClick={onKeep}>Keep my text</button>;
  if (!job) {
    return base.version ? (
      <Notice tone="warn" title={`${base.name} was deleted while you were editing.`} actions={keep}>
        Keep your text to create the job again, or discard it.
      </Notice>
    ) : (
      <Notice tone="idle" title={`${base.name} was deleted. Saving creates it again.`} />
    );
  }
  if (job.revision === base.revision && job.version === base.version) return null;
  const who = job.author || "Someone";
  const title =
    base.version && job.version > base.version
      ? `${who} saved version ${job.version} while you were editing version ${base.version}.`
      : `${job.name} was deleted and made again while you were editing. ${who} saved it last.`;
  return (
    <Notice tone="warn" title={title} actions={keep}>
      Changes shows what your text would undo. Keep your text to save over theirs, or discard it.
    </Notice>
  );
}

interface FormProps {
  /** The job being edited; unset for a new one. */
  name?: string;
  job?: Job;
  deleted?: boolean;
  /** What is shown until the first edit. */
  stored: Draft;
}

function Form({ name, job, deleted, stored }: FormProps) {
  const store = useDraftStore(name);
  const { draft: edited, remembered } = store.useValue();
  const draft = edited ?? stored;
  const base = draft.bases.find((base) => base.name === name);
  const [saving, setSaving] = useState(false);
  const [refusal, setRefusal] = useState<Error>();
  const field = useRef<HTMLTextAreaElement>(null);
  const check = useLive("CheckJobs", { text: useSettled(draft.text, 250) }, { every: 15_000 });
  const { errors = [], warnings = [] } = check.data ?? {};

  function edit(next: Draft | null) {
    setRefusal(undefined);
    store.set(next);
  }
  function keepText() {
    const bases = draft.bases.map((other) => (other === base ? baseOf(other.name, job) : other));
    edit({ ...draft, bases });
  }
  const discard = () =>
    confirm({
      title: "Discard your changes",
      verb: "Discard",
      danger: true,
      body: <p>What you typed since the last save is lost.</p>,
      act() {
        edit(null);
        return "Discarded your changes.";
      },
    });
  async function submit() {
    if (saving) return;
    const page = currentPage();
    setRefusal(undefined);
    setSaving(true);
    try {
      await save(store, draft);
    } catch (error) {
      if (currentPage() !== page) failedUnseen(`Saving ${name ?? "the new job"}`, error as Error);
      setRefusal(error as Error);
    }
    setSaving(false);
  }
  const show = (error: FileError) => showError(field.current!, error);
  function saveOnKey(event: KeyboardEvent) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) void submit();
  }

  const templates = Object.entries(TEMPLATES).map(([name, text]) => (
    <button class="small" onClick={() => edit({ text, bases: [] })}>
      {name}
    </button>
  ));
  const untouched = Object.values(TEMPLATES).includes(draft.text);
  return (
    <Page
      title={name ? "Edit" : "New job"}
      trail={[<a href={href(["jobs"])}>Jobs</a>, ...(name ? [<JobLink name={name} />] : [])]}
      actions={
        <>
          <button disabled={!edited} onClick={discard}>
            Discard changes
          </button>
          <Action kind="primary" icon={Check} onClick={() => void submit()}>
            {draft.bases.length ? "Save" : "Create"}
          </Action>
        </>
      }
    >
      {refusal && <Refusal error={refusal} />}
      <NoAnswerYet busy={saving} />
      {base && (job || deleted) && !saving && <Conflict base={base} job={job} onKeep={keepText} />}
      {!remembered && (
        <Notice tone="warn" title="The browser cannot store this draft, so a reload loses it." />
      )}
      {job?.declared && (
        <Notice tone="warn" title={`This job is declared in the code of ${job.owner}.`}>
          Change it there. A change that is saved here is refused.
        </Notice>
      )}
      {job?.owner && !job.declared && (
        <Notice tone="idle" title={`This job is applied from files, as ${job.owner}.`}>
          The next apply of those files replaces what you save here.
        </Notice>
      )}
      <div class="editor" onKeyDown={saveOnKey}>
        <Card
          title="Job file"
          note="YAML or JSON; comments are not saved"
          tools={
            !draft.bases.length &&
            untouched && (
              <>
                <span class="muted">Start from</span>
                {templates}
              </>
            )
          }
        >
          <Source
            text={draft.text}
            errors={errors}
            warnings={warnings}
            field={field}
            onChange={(text) => edit({ ...draft, text })}
          />
        </Card>
        <div class="stack">
          <Loaded query={check}>
            {(checked) => (
              <>
                <Problems title="Problems" tone="bad" errors={errors} onShow={show} />
                <Problems title="Warnings" tone="warn" errors={warnings} onShow={show} />
                {!errors.length && (
                  <Preview
                    checked={checked}
                    editing={job?.name}
                    replaces={draft.bases.map(({ name }) => name)}
                    against={job?.revision}
                  />
                )}
              </>
            )}
          </Loaded>
        </div>
      </div>
    </Page>
  );
}
