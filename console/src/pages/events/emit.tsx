// The dialog that sends an event.
import { ask } from "../../api/queries";
import { plural } from "../../lib/format";
import { go } from "../../lib/route";
import { Field } from "../../ui/controls";
import { confirm } from "../../ui/dialog";

export function emit(name = "") {
  // One id for the dialog, so that Emit is safe to press again after a lost answer.
  const ownId = `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
  confirm({
    title: "Emit an event",
    verb: "Emit",
    body: (
      <>
        <p>Every job whose trigger names this event gets it.</p>
        <Field label="Name">
          <input name="name" required defaultValue={name} spellcheck={false} />
        </Field>
        <Field label="Data" hint="JSON, or empty">
          <textarea class="mono" name="data" rows={4} spellcheck={false} />
        </Field>
        <Field label="Id" hint="optional; only the first event with this id counts">
          <input name="id" spellcheck={false} />
        </Field>
      </>
    ),
    async act(field) {
      const given = { name: field("name").trim(), data: field("data").trim() };
      const answer = await ask("Emit", { event: { ...given, id: field("id") || ownId } });
      const { id = "", outcomes = [] } = answer.event ?? {};
      go(["events", id]);
      if (answer.duplicate) return "That id has an event already. This is it.";
      const runs = plural(outcomes.filter(({ run }) => run).length, "run");
      const refused = outcomes.filter(({ effect }) => effect === "EVENT_EFFECT_REFUSED").length;
      if (refused)
        return `${id} went into ${runs}. A quota refused it for ${plural(refused, "job")}.`;
      return `${id} went into ${runs}.`;
    },
  });
}
