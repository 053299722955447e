// The dialogs that change a job. Each follows the job while it is open, so that its words stay true.
import { change, useLive } from "../../api/queries";
import { count, plural } from "../../lib/format";
import { go } from "../../lib/route";
import { JobLinks } from "../../ui/basics";
import { Field } from "../../ui/controls";
import { Question, confirm, openDialog } from "../../ui/dialog";
import { Notice } from "../../ui/feedback";

/** The note for a pause. `now` is the job or queue, which someone else may have paused. */
export const NoteField = ({ now }: { now?: { paused: boolean; pause_note: string } }) => (
  <>
    <Field label="Note" hint="for whoever finds it paused">
      <input name="note" />
    </Field>
    {now?.paused && (
      <Notice tone="warn" title="It is paused already.">
        {now.pause_note && `Its note stays unless you write another: “${now.pause_note}”`}
      </Notice>
    )}
  </>
);

const JobNote = ({ name }: { name: string }) => (
  <NoteField now={useLive("GetJob", { name }).data?.job} />
);

export const pauseJob = (name: string) =>
  confirm({
    title: `Pause ${name}`,
    verb: "Pause",
    body: (
      <>
        <p>Its schedule stops firing, and its waiting runs are held. Running attempts finish.</p>
        <JobNote name={name} />
      </>
    ),
    act: (field) => change("PauseJob", { name, note: field("note") }).then(() => `Paused ${name}.`),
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
    act: () => change("ResumeJob", { name }).then(() => `Resumed ${name}.`),
  });

function Rename({ name }: { name: string }) {
  const { data, isFetchedAfterMount } = useLive("GetJob", { name });
  const { named_by: namedBy = [], declared, owner, spec } = data?.job ?? {};
  const body = declared ? (
    <Notice tone="warn" title={`The code of ${owner} declares this job.`}>
      Rename it there, and give it <code>renamed_from: {name}</code> to keep its history.
    </Notice>
  ) : (
    <>
      <p>
        It keeps its history, versions, state and unfinished runs. Files and code that say {name}{" "}
        must be changed too.
      </p>
      <Field label="New name">
        <input name="new_name" required autofocus defaultValue={name} />
      </Field>
      {namedBy.length > 0 && (
        <p>
          The jobs that name it will follow: <JobLinks names={namedBy} />.
        </p>
      )}
      {spec?.trigger?.webhook && (
        <Notice tone="warn" title="The URL of its webhook will change.">
          Calls of the old one are refused.
        </Notice>
      )}
    </>
  );
  async function act(field: (name: string) => string) {
    const newName = field("new_name").trim();
    await change("RenameJob", { name, new_name: newName });
    go(["jobs", newName]);
    return `Renamed ${name} to ${newName}.`;
  }
  return (
    <Question
      title={`Rename ${name}`}
      verb="Rename"
      disabled={!isFetchedAfterMount || declared}
      body={body}
      act={act}
    />
  );
}

export const renameJob = (name: string) => openDialog(<Rename name={name} />);

function Delete({ name }: { name: string }) {
  const { data, isFetchedAfterMount } = useLive("GetJob", { name });
  const { pending = "0", named_by: namedBy = [], state } = data?.job ?? {};
  const graph = useLive("GetGraph", { job: name }, { every: false, enabled: namedBy.length > 0 });
  const edges = graph.data?.edges.filter(({ upstream }) => upstream === name) ?? [];
  const downstream = [...new Set(edges.map((edge) => edge.downstream))];
  const followed = graph.isFetching ? [] : namedBy.filter((job) => !downstream.includes(job));
  const body = (
    <>
      <p>
        This removes the job{state ? ", its state" : ""} and its versions, and cannot be undone. Its
        finished runs stay in history.
        {pending !== "0" &&
          ` It has ${plural(pending, "unfinished run")}: those that wait are cancelled.`}
      </p>
      {followed.length > 0 && (
        <Notice tone="warn" title={`It is a follow-up of ${plural(followed.length, "job")}.`}>
          It will no longer run after <JobLinks names={followed} />.
        </Notice>
      )}
      {downstream.length > 0 && (
        <Notice tone="warn" title={`It is upstream of ${plural(downstream.length, "job")}.`}>
          These will not run without it: <JobLinks names={downstream} />.
        </Notice>
      )}
    </>
  );
  async function act() {
    await change("DeleteJob", { name });
    go(["jobs"]);
    return `Deleted ${name}.`;
  }
  return (
    <Question
      title={`Delete ${name}`}
      verb="Delete"
      danger
      disabled={!isFetchedAfterMount || graph.isFetching}
      body={body}
      act={act}
    />
  );
}

export const deleteJob = (name: string) => openDialog(<Delete name={name} />);

function RollBack({ name, version }: { name: string; version: number }) {
  const { data, isFetchedAfterMount } = useLive("JobHistory", { name });
  const { versions = [], max_versions: most = 0 } = data ?? {};
  const body = (
    <>
      <p>
        The definition of version {version} becomes a new version of {name}.
        {versions.length < most && " No version is lost."}
      </p>
      {most > 0 && versions.length >= most && (
        <Notice tone="warn" title={`Version ${versions.at(-1)?.version}, the oldest, is dropped.`}>
          A job keeps {count(most)} versions.
        </Notice>
      )}
    </>
  );
  async function act() {
    const { changes } = await change("RollbackJob", { name, version });
    return changes[0]?.action === "CHANGE_ACTION_UNCHANGED"
      ? `${name} is the same as version ${version} already.`
      : `Restored version ${version} of ${name}.`;
  }
  return (
    <Question
      title={`Roll back to version ${version}`}
      verb="Roll back"
      disabled={!isFetchedAfterMount}
      body={body}
      act={act}
    />
  );
}

export const rollBack = (name: string, version: number) =>
  openDialog(<RollBack name={name} version={version} />);
