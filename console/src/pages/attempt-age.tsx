// The longest that any of the namespace's attempts may run.
import { call } from "../api/client";
import { useIdentity, useNamespaces } from "../api/queries";
import { span, spanOf } from "../lib/format";
import { namespace } from "../lib/route";
import { Card } from "../ui/basics";
import { Action, Field } from "../ui/controls";
import { confirm } from "../ui/dialog";

const MINUTE_MS = 60_000;

const changeAge = (name: string, age: number) =>
  confirm({
    title: `Change the longest attempt of ${name}`,
    verb: "Set",
    body: (
      <>
        <p>Attempts that are older already are stopped at once, and end as timed out.</p>
        <Field label="Minutes" hint="empty for no limit">
          <input
            name="minutes"
            type="number"
            min={0}
            step="any"
            defaultValue={age ? String(age / MINUTE_MS) : ""}
          />
        </Field>
      </>
    ),
    async act(field) {
      const millis = Math.round(Number(field("minutes")) * MINUTE_MS);
      // The request sets the quotas too, so it must carry them as they are now.
      const { namespaces } = await call("ListNamespaces", {});
      const current = namespaces.find((known) => known.name === name);
      if (!current) throw new Error(`The namespace ${name} no longer exists.`);
      await call("PutNamespace", { ...current, max_attempt_age: `${millis / 1000}s` });
      return millis ? `Attempts stop at ${span(millis)}.` : "Attempts may run for any time.";
    },
  });

export function AttemptAge() {
  const token = useIdentity().data?.token;
  const current = useNamespaces().data?.namespaces.find(({ name }) => name === namespace());
  if (!current) return null;
  const age = spanOf(current.max_attempt_age);
  return (
    <Card
      title="Longest attempt"
      note="It holds for every job here, whatever its timeout."
      tools={
        <Action
          kind="small"
          refusal={!!token && token.role !== "ROLE_ADMIN" && "Only an admin sets it"}
          onClick={() => changeAge(current.name, age)}
        >
          Set the age
        </Action>
      }
    >
      {age ? (
        <p class="lede">Any attempt is stopped at {span(age)}.</p>
      ) : (
        <p class="empty">No longest age is set.</p>
      )}
    </Card>
  );
}
