// Approving and rejecting a step.
import { Check, X } from "lucide-preact";
import { ask, useMe } from "../../api/queries";
import type { Approval, RunStep } from "../../api/types";
import { plural } from "../../lib/format";
import { Ago } from "../../ui/basics";
import { Action, Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";

const needsAdmin = (approval?: Approval) => approval?.role.toLowerCase() === "admin";
const needed = (approval?: Approval) => approval?.count || 1;

/** "2 admins, not the submitter". */
export const approvers = (approval?: Approval) =>
  plural(needed(approval), needsAdmin(approval) ? "admin" : "operator") +
  (approval?.not_submitter ? ", not the submitter" : "");

export const awaitsApproval = ({ state, approval }: RunStep) =>
  state === "STEP_STATE_WAITING" && !!approval;

export const Decisions = ({ step }: { step: RunStep }) => (
  <>
    {step.decisions.map(({ actor, approved, note, time }) => (
      <small>
        {approved ? "Approved" : "Rejected"} by {actor} <Ago time={time} />
        {note && `: ${note}`}
      </small>
    ))}
  </>
);

function decide(id: string, { name, approval }: RunStep, approves: boolean) {
  const verb = approves ? "Approve" : "Reject";
  confirm({
    title: `${verb} ${name} of ${id}`,
    verb,
    danger: !approves,
    body: (
      <>
        {approval?.description && <p class="quoted">{approval.description}</p>}
        <p>
          {approves
            ? `The step needs ${approvers(approval)}. An approval cannot be taken back.`
            : "One rejection is final, whoever has approved."}
        </p>
        <Field label="Note" hint="kept with the step, and in the audit trail">
          <input name="note" />
        </Field>
      </>
    ),
    async act(field) {
      const request = { id, step: name, note: field("note") };
      const step = await ask(approves ? "ApproveStep" : "RejectStep", request);
      if (!approves) return `Rejected ${name}.`;
      return awaitsApproval(step)
        ? `${name} has ${step.decisions.length} of ${needed(approval)} approvals.`
        : `Approved ${name}.`;
    },
  });
}

/** The two buttons, off where the master is sure to refuse. `submitter` may be unknown. */
export function Decide(props: { id: string; step: RunStep; submitter?: string }) {
  const { id, step, submitter } = props;
  const me = useMe();
  const lacksRole =
    me && needsAdmin(step.approval) && me.role !== "ROLE_ADMIN" && "This step needs an admin";
  const hasApproved =
    me && step.decisions.some(({ actor }) => actor === me.name) && "You have approved it";
  const isSubmitter =
    me && step.approval?.not_submitter && me.name === submitter && "You submitted this run";
  return (
    <>
      <Action
        kind="small"
        icon={Check}
        refusal={lacksRole || hasApproved || isSubmitter}
        onClick={() => decide(id, step, true)}
      >
        Approve
      </Action>
      <Action kind="small" icon={X} refusal={lacksRole} onClick={() => decide(id, step, false)}>
        Reject
      </Action>
    </>
  );
}
