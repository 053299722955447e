// One step, with the whole of its result.
import { useLive } from "../../api/queries";
import type { RunStep } from "../../api/types";
import { count, instantOf, span } from "../../lib/format";
import { word } from "../../lib/states";
import { useNow } from "../../lib/time";
import { Facts, None, RunLink, StateBadge, When } from "../../ui/basics";
import { Value } from "../../ui/code";
import { Dialog, closeDialog, openDialog } from "../../ui/dialog";
import { Loaded } from "../../ui/feedback";
import { Decisions, approvers } from "./decide";

/** How long a step took, or has taken so far. */
export function StepDuration({ step: { started, ended, state } }: { step: RunStep }) {
  const now = useNow();
  if (!started || (!ended && !/QUEUED|RUNNING|WAITING/.test(state))) return <None />;
  return <>{span(Math.max(0, (ended ? instantOf(ended) : now) - instantOf(started)))}</>;
}

export const openStep = (id: string, name: string) =>
  openDialog(<StepDialog id={id} name={name} />);

function StepDialog({ id, name }: { id: string; name: string }) {
  // A result may take megabytes, and does not change.
  const query = useLive(
    "ListSteps",
    { id, name },
    { every: (last) => (last?.steps[0]?.result ? 600_000 : 2000) },
  );
  return (
    <Dialog label={`Step ${name}`}>
      <form class="step-details" onSubmit={(event) => (event.preventDefault(), closeDialog())}>
        <h2>{name}</h2>
        <Loaded query={query}>
          {({ steps: [step] }) =>
            step ? <Details step={step} /> : <p>The run no longer has this step.</p>
          }
        </Loaded>
        <footer>
          <div class="actions">
            <button>Close</button>
          </div>
        </footer>
      </form>
    </Dialog>
  );
}

const Details = ({ step }: { step: RunStep }) => (
  <>
    <Facts
      facts={[
        ["Kind", word(step.kind)],
        ["State", <StateBadge state={step.state} />],
        ["Because", step.state === "STEP_STATE_SKIPPED" && step.error],
        ["Waits for", step.waits_for],
        ["Until", step.until && <When time={step.until} />],
        ["Child run", step.child && <RunLink id={step.child} />],
        ["Started", step.started && <When time={step.started} />],
        ["Duration", step.started && <StepDuration step={step} />],
        ["Tries", step.tries > 0 && count(step.tries)],
        ["Needs", step.approval && approvers(step.approval)],
        ["About", step.approval?.description],
        ["Answers", step.decisions.length > 0 && <Decisions step={step} />],
      ]}
    />
    {step.error && step.state !== "STEP_STATE_SKIPPED" && (
      <section aria-label="The step's error">
        <h3>Error</h3>
        <Value text={step.error} />
      </section>
    )}
    {step.result && (
      <section aria-label="The step's result">
        <h3>Result</h3>
        <Value text={step.result} />
      </section>
    )}
  </>
);
