// Unsaved text. It outlives a reload, a look at another page and an expired session, and ends with
// the tab or a sign-out.
import { useMe } from "../../api/queries";
import type { Job } from "../../api/types";
import { namespace } from "../../lib/route";
import { createStore, remembered } from "../../lib/store";

/** A stored job as the draft found it. An empty revision: there was none. */
export type Base = Pick<Job, "name" | "version" | "revision">;

export interface Draft {
  text: string;
  /** The stored jobs that the text may replace. Any other job in it must be new. */
  bases: Base[];
}

function open(key: string) {
  const memory = remembered("sessionStorage", key);
  const draft = JSON.parse(memory.read() ?? "null") as Draft | null;
  const store = createStore({ draft, remembered: true });
  function set(draft: Draft | null) {
    const written = memory.write(draft && JSON.stringify(draft));
    // An older text must not come back after a reload.
    if (!written) memory.write(null);
    store.set({ draft, remembered: written || !draft });
  }
  return { ...store, set };
}

export type DraftStore = ReturnType<typeof open>;

/** Outside the editor, since a save can end after the editor was closed, or opened again. */
const stores = new Map<string, DraftStore>();

/** This user's draft of a job, or of a new one. */
export function useDraftStore(job = "") {
  const user = useMe()?.name ?? "";
  const key = `draft/${JSON.stringify([user, namespace(), job])}`;
  const store = stores.get(key) ?? open(key);
  stores.set(key, store);
  return store;
}
