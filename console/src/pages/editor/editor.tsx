import { Check } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { ask, useLive } from "../../api/queries";
import type { Job } from "../../api/types";
import { plural } from "../../lib/format";
import { go, href, namespace } from "../../lib/route";
import { remembered } from "../../lib/store";
import { useSettled } from "../../lib/time";
import { Card, JobLink, Page } from "../../ui/basics";
import { Action } from "../../ui/controls";
import { Refusal, changed } from "../../ui/dialog";
import { Loaded, Notice } from "../../ui/feedback";
import { Preview, Problems } from "./preview";
import { Source, showError } from "./source";
import { TEMPLATES } from "./templates";

/** The text being edited, and the version that it started from: 0 for a new job. */
interface Draft {
  text: string;
  version: number;
}

/** A draft outlives a reload, a look at another page and a new sign-in, until the tab is closed. */
function useDraft(name: string | undefined, stored: Draft) {
  const memory = remembered("sessionStorage", `draft/${namespace()}/${name ?? ""}`);
  const [edited, setEdited] = useState(() => JSON.parse(memory.read() ?? "null") as Draft | null);
  function setDraft(draft: Draft | null) {
    memory.write(draft && JSON.stringify(draft));
    setEdited(draft);
  }
  return {
    draft: edited ?? stored,
    edited: edited !== null,
    setDraft,
    forget: () => memory.write(null),
  };
}

export const Editor = ({ name }: { name?: string }) =>
  name ? <Existing name={name} /> : <Workbench stored={{ text: TEMPLATES.Cron, version: 0 }} />;

const Existing = ({ name }: { name: string }) => (
  <Loaded query={useLive("GetJob", { name })}>
    {({ job, yaml }) => <Workbench job={job} stored={{ text: yaml, version: job?.version ?? 0 }} />}
  </Loaded>
);

/** Stores the draft, unless one of its jobs is no longer as the draft found it. */
async function store({ text, version }: Draft, editing?: string) {
  const { errors, jobs, calendars } = await ask("CheckJobs", { text });
  if (errors.length) throw new Error("Nothing was saved: the file has problems.");
  if (!jobs.length && !calendars.length)
    throw new Error("Nothing was saved: the file holds no job.");
  const expected_versions = Object.fromEntries(
    jobs.map(({ name }) => [name, name === editing ? version : 0]),
  );
  await ask("Apply", {
    jobs: jobs.flatMap(({ spec }) => spec ?? []),
    calendars,
    expected_versions,
  });
  return jobs.map(({ name }) => name);
}

function Workbench({ job, stored }: { job?: Job; stored: Draft }) {
  const { draft, edited, setDraft, forget } = useDraft(job?.name, stored);
  const [saving, setSaving] = useState(false);
  const [refusal, setRefusal] = useState<Error>();
  const field = useRef<HTMLTextAreaElement>(null);
  const check = useLive("CheckJobs", { text: useSettled(draft.text, 250) }, { every: 15_000 });
  const errors = check.data?.errors ?? [];

  function edit(next: Draft | null) {
    setRefusal(undefined);
    setDraft(next);
  }
  async function save() {
    if (saving) return;
    setSaving(true);
    try {
      const names = await store(draft, job?.name);
      forget();
      go(names.length === 1 ? ["jobs", ...names] : ["jobs"]);
      changed(`Saved ${names.length === 1 ? names[0] : plural(names.length, "job")}.`);
    } catch (error) {
      setRefusal(error as Error);
      setSaving(false);
    }
  }
  function saveOnKey(event: KeyboardEvent) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) void save();
  }

  const templates = Object.entries(TEMPLATES).map(([name, text]) => (
    <button class="small" onClick={() => edit({ text, version: 0 })}>
      {name}
    </button>
  ));
  const untouched = Object.values(TEMPLATES).includes(draft.text);
  return (
    <Page
      title={job ? "Edit" : "New job"}
      trail={[<a href={href(["jobs"])}>Jobs</a>, ...(job ? [<JobLink name={job.name} />] : [])]}
      actions={
        <>
          <button disabled={!edited} onClick={() => edit(null)}>
            Discard changes
          </button>
          <Action kind="primary" icon={Check} onClick={() => void save()}>
            {job ? "Save" : "Create"}
          </Action>
        </>
      }
    >
      {refusal && <Refusal error={refusal} />}
      {job && job.version !== draft.version && !saving && (
        <Notice
          tone="warn"
          title={`${job.author || "Someone"} saved version ${job.version} while you were editing version ${draft.version}.`}
          actions={
            <button onClick={() => edit({ ...draft, version: job.version })}>Keep my text</button>
          }
        >
          Changes shows what your text would undo. Keep your text to save over theirs, or discard
          it.
        </Notice>
      )}
      {job?.owner && (
        <Notice tone="idle" title={`This job is applied from files, as ${job.owner}.`}>
          The next apply of those files replaces what you save here.
        </Notice>
      )}
      <div class="editor" onKeyDown={saveOnKey}>
        <Card
          title="Job file"
          note="YAML or JSON"
          tools={
            !job &&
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
            field={field}
            onChange={(text) => edit({ ...draft, text })}
          />
        </Card>
        <div class="stack">
          <Loaded query={check}>
            {(checked) =>
              checked.errors.length ? (
                <Problems
                  errors={checked.errors}
                  onShow={(error) => showError(field.current!, error)}
                />
              ) : (
                <Preview key={stored.version} checked={checked} editing={job?.name} />
              )
            }
          </Loaded>
        </div>
      </div>
    </Page>
  );
}
