// Saving a draft, without replacing anything that its author has not seen.
import { call } from "../../api/client";
import { change, queries } from "../../api/queries";
import type { Change, CheckJobsResponse } from "../../api/types";
import { plural } from "../../lib/format";
import { go, namespace, route } from "../../lib/route";
import { changed, confirm } from "../../ui/dialog";
import type { Draft, DraftStore } from "./draft";
import { ChangeDiff, contentsOf, isReplacedCalendar } from "./preview";

/** A checked draft, and what a dry run says that it changes. */
interface Plan {
  draft: Draft;
  request: ReturnType<typeof contentsOf> & { namespace: string };
  changes: Change[];
}

function requireValid({ errors, jobs, calendars }: CheckJobsResponse) {
  if (errors.length) throw new Error("Nothing was saved: the file has problems.");
  if (!jobs.length && !calendars.length)
    throw new Error("Nothing was saved: the file holds no job.");
}

async function planFor(draft: Draft): Promise<Plan> {
  const scope = { namespace: namespace() };
  const checked = await call("CheckJobs", { ...scope, text: draft.text });
  requireValid(checked);
  const request = { ...scope, ...contentsOf(checked) };
  const { changes } = await call("Apply", { ...request, dry_run: true });
  return { draft, request, changes };
}

/**
 * Jobs must be as the draft found them, and calendars as the dry run did. During an upgrade the
 * leader may know only versions, so a job's revision is sent only if it has one.
 */
function expectations({ draft, request, changes }: Plan) {
  const jobs = request.jobs.map(
    ({ name }) =>
      draft.bases.find((base) => base.name === name) ?? { name, version: 0, revision: "" },
  );
  const calendars = changes.filter(({ kind }) => kind === "calendar");
  return {
    expected_versions: Object.fromEntries(jobs.map(({ name, version }) => [name, version])),
    expected_revisions: Object.fromEntries([
      ...jobs.flatMap(({ name, revision }) =>
        revision ? [[`job/${name}`, revision] as const] : [],
      ),
      ...calendars.map(({ name, old_revision }) => [`calendar/${name}`, old_revision] as const),
    ]),
  };
}

/** Lets text that was typed during a save be saved over what that save stored. */
async function rebase(store: DraftStore, { request }: Plan) {
  // Without this answer the draft keeps its old bases, and its next save reports a conflict.
  const again = await call("Apply", { ...request, dry_run: true }).catch(() => undefined);
  const saved = (again?.changes ?? [])
    .filter(({ kind, action }) => kind === "job" && action === "CHANGE_ACTION_UNCHANGED")
    .map(({ name, version, old_revision }) => ({ name, version, revision: old_revision }));
  await queries.invalidateQueries({ queryKey: ["GetJob"] });
  const { draft } = store.get();
  const others = draft?.bases.filter((base) => !saved.some(({ name }) => name === base.name)) ?? [];
  if (draft) store.set({ ...draft, bases: [...saved, ...others] });
}

/** Stores the plan, and says what was done. `page` is the editor's path. */
async function apply(store: DraftStore, plan: Plan, page: string) {
  const { jobs, calendars } = plan.request;
  await change("Apply", { ...plan.request, ...expectations(plan) });
  const only = jobs.length === 1 ? jobs[0]?.name : undefined;
  const several = jobs.length ? plural(jobs.length, "job") : plural(calendars.length, "calendar");
  const saved = `Saved ${only ?? several}.`;
  const { draft } = store.get();
  if (draft && draft.text !== plan.draft.text) {
    await rebase(store, plan);
    return `${saved} What you typed meanwhile is not saved yet.`;
  }
  store.set(null);
  if (currentPage() === page) go(only ? ["jobs", only] : ["jobs"]);
  return saved;
}

export const currentPage = () => JSON.stringify([namespace(), route.get().path]);

/** Saves at once, unless the draft replaces a calendar, which other jobs share: then it asks. */
export async function save(store: DraftStore, draft: Draft) {
  const page = currentPage();
  const plan = await planFor(draft);
  const replaced = plan.changes.filter(isReplacedCalendar);
  if (!replaced.length) return changed(await apply(store, plan, page));
  confirm({
    title: `Replace ${replaced.length === 1 ? "a calendar" : plural(replaced.length, "calendar")}`,
    verb: "Replace and save",
    danger: true,
    body: replaced.map((change) => <ChangeDiff change={change} />),
    act: () => apply(store, plan, page),
  });
}
