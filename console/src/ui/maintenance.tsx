// The namespace's maintenance: its switch, and the notice above every page while it is on.
import { Wrench } from "lucide-preact";
import { change, useLive } from "../api/queries";
import { plural } from "../lib/format";
import { namespace } from "../lib/route";
import { When } from "./basics";
import { Action, Field } from "./controls";
import { confirm } from "./dialog";
import { Notice } from "./feedback";

const begin = () =>
  confirm({
    title: `Put ${namespace()} into maintenance`,
    verb: "Start maintenance",
    danger: true,
    body: (
      <>
        <p>
          Nothing starts until it ends, and running attempts finish. Submitted runs wait. A schedule
          keeps the runs that it would make up for after an outage, by default one, and skips the
          rest.
        </p>
        <Field label="Note" hint="shown on every page">
          <input name="note" />
        </Field>
      </>
    ),
    act: (field) =>
      change("SetMaintenance", { on: true, note: field("note") }).then(() => "Maintenance is on."),
  });

const end = () =>
  confirm({
    title: `End the maintenance of ${namespace()}`,
    verb: "End maintenance",
    body: <p>The runs that have waited start. Paused jobs and queues stay paused.</p>,
    act: () => change("SetMaintenance", { on: false }).then(() => "Maintenance is off."),
  });

export function StartMaintenance() {
  const { data } = useLive("GetStatus", {});
  return data && !data.maintenance ? (
    <Action icon={Wrench} onClick={begin}>
      Start maintenance
    </Action>
  ) : null;
}

export function MaintenanceNotice() {
  const { maintenance, running = 0 } = useLive("GetStatus", {}).data ?? {};
  if (!maintenance) return null;
  return (
    <section aria-label="Maintenance">
      <Notice
        tone="warn"
        title={`In maintenance${maintenance.note && `: ${maintenance.note}`}`}
        actions={
          <Action kind="small" onClick={end}>
            End maintenance
          </Action>
        }
      >
        Nothing starts. {maintenance.actor} turned it on at <When time={maintenance.since} />, and{" "}
        {plural(running, "attempt")} {Number(running) === 1 ? "is" : "are"} still running.
      </Notice>
    </section>
  );
}
