// One modal dialog at a time, held outside the pages so that live updates cannot close it.
import { CircleCheck } from "lucide-preact";
import type { ComponentChildren, TargetedSubmitEvent } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { hasCode } from "../api/client";
import { queries, warn, warnings } from "../api/queries";
import { createStore } from "../lib/store";
import { useSlow } from "../lib/time";
import type { Parent } from "./basics";
import { Notice } from "./feedback";
import { Sentence } from "./why";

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
  const warned = warnings.useValue();
  return (
    <>
      {shown.useValue()}
      <div class="toasts" role="status">
        {warned.length > 0 && (
          <section aria-label="Warnings about your changes">
            <Notice
              tone="warn"
              title={warned.map((text) => (
                <span class="line">
                  <Sentence text={text} />
                </span>
              ))}
              actions={
                <button class="small" onClick={() => warnings.set([])}>
                  Dismiss
                </button>
              }
            />
          </section>
        )}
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

const adviceOn = (error: Error) =>
  hasCode(error, "unreachable", "unknown")
    ? "The change may or may not have been made. Look before you repeat it."
    : "";

/** Why a change failed. Without an answer, it may still have been made. */
export const Refusal = ({ error }: { error: Error }) => (
  <Notice tone="bad" title={error.message} alert>
    {adviceOn(error)}
  </Notice>
);

/** Reports a change that failed after the operator had moved on. */
export const failedUnseen = (what: string, error: Error) =>
  warn(`${what}: ${error.message} ${adviceOn(error)}`.trim());

export const NoAnswerYet = ({ busy }: { busy: boolean }) =>
  useSlow(busy) ? (
    <Notice tone="warn" title="The master has not answered yet.">
      The change may still be made, even if you leave.
    </Notice>
  ) : null;

interface QuestionProps {
  title: string;
  body: ComponentChildren;
  /** The button's label. */
  verb: string;
  danger?: boolean;
  /** Turns the button off, while there is nothing definite to agree to. */
  disabled?: boolean;
  /** Makes the change from the form's fields, and says what was done. */
  act: (field: (name: string) => string, form: FormData) => Promise<string> | string;
}

export const confirm = (question: QuestionProps) => openDialog(<Question {...question} />);

/** The browser can point at a wrong field only if it is in view. */
function unfold(event: Event) {
  const details = (event.target as Element).closest("details");
  if (details) details.open = true;
}

/** Asks before a change. A refusal is shown in the dialog, which keeps what was typed. */
export function Question({ title, body, verb, danger, disabled, act }: QuestionProps) {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  async function submit(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (busy || disabled) return;
    const form = new FormData(event.currentTarget);
    const before = shown.get();
    setError(undefined);
    setBusy(true);
    try {
      const done = await act((name) => (form.get(name) as string | null) ?? "", form);
      if (shown.get() === before) closeDialog();
      changed(done);
    } catch (error) {
      if (shown.get() !== before) failedUnseen(title, error as Error);
      setError(error as Error);
      setBusy(false);
    }
  }
  function explainInvalid(event: Event) {
    const field = event.target as HTMLInputElement;
    const label = field.labels?.[0]?.querySelector("span")?.firstChild?.textContent;
    unfold(event);
    setError(new Error(`${label ?? field.name}: ${field.validationMessage}`));
  }
  return (
    <Dialog label={title}>
      <form onSubmit={(event) => void submit(event)} onInvalidCapture={explainInvalid}>
        <h2>{title}</h2>
        {body}
        <footer>
          {error && <Refusal error={error} />}
          <NoAnswerYet busy={busy} />
          <div class="actions">
            <button type="button" onClick={closeDialog}>
              Close
            </button>
            <button
              class={danger ? "danger solid" : "primary"}
              aria-busy={busy}
              disabled={disabled}
            >
              {verb}
            </button>
          </div>
        </footer>
      </form>
    </Dialog>
  );
}
