// A pipeline's steps, as a graph.
import type { Stage, Step } from "../../api/types";
import { count, span, spanOf } from "../../lib/format";
import { toneOf, word } from "../../lib/states";
import { BoxGraph, type Box, type Choosing } from "../../ui/graph";
import { StageBar } from "./tasks";

function purpose({ sleep, wait_for, approval, fanout }: Step) {
  if (sleep) return `sleep ${span(spanOf(sleep))}`;
  if (wait_for) return `signal ${wait_for}`;
  if (approval) return "approval";
  return word(fanout?.mode ?? "MODE_SINGLE").replace("unspecified", "single");
}

function definedBox(step: Step): Box {
  const { name, after, condition, when } = step;
  const words = [
    when === "WHEN_FAILED" && "when failed",
    when === "WHEN_ALWAYS" && "always",
    condition && `if ${condition}`,
    purpose(step),
  ];
  return { name, after, tone: "idle", caption: words.filter(Boolean).join(", ") };
}

function stageBox(stage: Stage): Box {
  const { name, after, state, tasks, succeeded } = stage;
  return {
    name,
    after,
    tone: toneOf(state),
    caption: tasks > 1 ? `${word(state)}, ${count(succeeded)} of ${count(tasks)}` : word(state),
    faded: state === "RUN_STATE_SKIPPED",
    more: tasks > 1 && <StageBar counts={stage} />,
  };
}

/** `steps` are a run's stages, or the steps of a definition. */
export const StepGraph = ({ steps, ...choosing }: Choosing & { steps: (Stage | Step)[] }) => (
  <BoxGraph
    boxes={steps.map((step) => ("state" in step ? stageBox(step) : definedBox(step)))}
    {...choosing}
  />
);
