// One modal dialog at a time, held outside the pages so that live updates cannot close it.
import { CircleCheck } from "lucide-preact";
import type { ComponentChildren, TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { hasCode } from "../api/client";
import { queries } from "../api/queries";
import { createStore } from "../lib/store";
import type { Parent } from "./basics";
import { Notice } from "./feedback";

const shown = createStore<ComponentChildren>(null);
const toasts = createStore("");
let toastTimer: ReturnType<typeof setTimeout> | undefined;

export const openDialog = shown.set;
export const closeDialog = () => shown.set(null);

/** Says that a change was made, and brings every page up to date with it. */
export function changed(message: string) {
  clearTimeout(toastTimer);
  toasts.set(message);
  toastTimer = setTimeout(() => toasts.set(""), 4000);
  void queries.invalidateQueries();
}

export function Overlays() {
  const toast = toasts.useValue();
  return (
    <>
      {shown.useValue()}
      <div class="toasts" role="status">
        {toast && (
          <p>
            <CircleCheck size={16} /> {toast}
          </p>
        )}
      </div>
    </>
  );
}

export function Dialog({ label, children }: Parent & { label: string }) {
  const ref = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    // Closing, unlike removing, gives the focus back to what opened it.
    return () => dialog?.close();
  }, []);
  return (
    <dialog
      ref={ref}
      aria-label={label}
      onClose={(event) => event.currentTarget.isConnected && closeDialog()}
    >
      {children}
    </dialog>
  );
}

/** Why a change failed. Without an answer, it may still have been made. */
export const Refusal = ({ error }: { error: Error }) => (
  <Notice tone="bad" title={error.message} alert>
    {hasCode(error, "unreachable", "unknown") &&
      "The change may or may not have been made. Look before you repeat it."}
  </Notice>
);

interface Question {
  title: string;
  body: ComponentChildren;
  /** The button's label. */
  verb: string;
  danger?: boolean;
  /** Makes the change from the form's fields, and says what was done. */
  act: (field: (name: string) => string, form: FormData) => Promise<string>;
}

/** Asks before a change. A refusal is shown in the dialog, which keeps what was typed. */
export const confirm = (question: Question) => openDialog(<Form {...question} />);

function Form({ title, body, verb, danger, act }: Question) {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  async function submit(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (busy) return;
    const form = new FormData(event.currentTarget);
    const before = shown.get();
    setBusy(true);
    try {
      const done = await act((name) => (form.get(name) as string | null) ?? "", form);
      if (shown.get() === before) closeDialog();
      changed(done);
    } catch (error) {
      setError(error as Error);
      setBusy(false);
    }
  }
  return (
    <Dialog label={title}>
      <form onSubmit={(event) => void submit(event)}>
        <h2>{title}</h2>
        {body}
        {error && <Refusal error={error} />}
        <div class="actions">
          <button type="button" onClick={closeDialog}>
            Close
          </button>
          <button class={danger ? "danger solid" : "primary"} aria-busy={busy}>
            {verb}
          </button>
        </div>
      </form>
    </Dialog>
  );
}
