import { BellOff, BellRing, Plus } from "lucide-preact";
import { change, useLive, useMe } from "../api/queries";
import type { Alert, AlertKind, AlertRoute, AlertRouteStatus, AlertService } from "../api/types";
import { count } from "../lib/format";
import { pairsOfLines, writePairs } from "../lib/pairs";
import { href } from "../lib/route";
import { Ago, Badge, Card, Clip, Count, JobLink, None, Page, Prose, RunLink } from "../ui/basics";
import { Action, Field } from "../ui/controls";
import { confirm } from "../ui/dialog";
import { Empty, Loaded } from "../ui/feedback";
import { Table } from "../ui/table";

const SERVICES: Partial<Record<AlertService, string>> = {
  ALERT_SERVICE_SLACK: "Slack",
  ALERT_SERVICE_PAGERDUTY: "PagerDuty",
  ALERT_SERVICE_WEBHOOK: "Webhook",
};

const KINDS: AlertKind[] = [
  "ALERT_KIND_RUN_FAILED",
  "ALERT_KIND_RUN_MISSED",
  "ALERT_KIND_DEADLINE",
  "ALERT_KIND_SELF_PAUSED",
  "ALERT_KIND_LONG_RUNNING",
  "ALERT_KIND_LATE",
  "ALERT_KIND_NO_WORKER",
  "ALERT_KIND_CLOCK_SKEW",
];

/** The masters' flag makes this route, so it cannot be changed here. */
const FLAG_ROUTE = "--alert-webhook";

const kindWord = (kind: AlertKind) => kind.replace("ALERT_KIND_", "").toLowerCase();

function takes({ kinds, labels }: AlertRoute) {
  const [which, whose] = [kinds.map(kindWord).join(", ") || "every alert", writePairs(labels)];
  return whose ? `${which} of jobs with ${whose}` : which;
}

const setRoute = (taken: string[], route?: AlertRoute) =>
  confirm({
    title: route ? `Change ${route.name}` : "Add a route",
    verb: "Save",
    body: (
      <>
        {!route && (
          <Field label="Name">
            <input name="name" required />
          </Field>
        )}
        <Field label="Service">
          <select name="service">
            {Object.entries(SERVICES).map(([service, name]) => (
              <option value={service} selected={service === route?.service}>
                {name}
              </option>
            ))}
          </select>
        </Field>
        <Field label="Secret's file" hint="in --webhook-secrets; the route's name if empty">
          <input name="secret" defaultValue={route?.secret} />
        </Field>
        <Field label="Job labels" hint="one name=value on each line; empty takes every job">
          <textarea
            name="labels"
            rows={2}
            defaultValue={Object.entries(route?.labels ?? {})
              .map((pair) => pair.join("="))
              .join("\n")}
          />
        </Field>
        <fieldset class="choices">
          <legend>
            Alerts <span class="muted">with none ticked, it takes them all</span>
          </legend>
          {KINDS.map((kind) => (
            <label>
              <input
                type="checkbox"
                name="kind"
                value={kind}
                defaultChecked={route?.kinds.includes(kind)}
              />
              {kindWord(kind)}
            </label>
          ))}
        </fieldset>
        <Field label="Severity" hint="for PagerDuty">
          <select name="severity">
            {["", "critical", "error", "warning", "info"].map((severity) => (
              <option value={severity} selected={severity === route?.severity}>
                {severity || "by the alert's kind"}
              </option>
            ))}
          </select>
        </Field>
      </>
    ),
    async act(field, form) {
      const name = route?.name ?? field("name").trim();
      if (!route && taken.includes(name))
        throw new Error(`Name: there is a route ${name} already.`);
      await change("SetAlertRoute", {
        name,
        service: field("service") as AlertService,
        secret: field("secret").trim(),
        labels: pairsOfLines("Job labels", field("labels")),
        kinds: form.getAll("kind") as AlertKind[],
        severity: field("severity"),
      });
      return `Saved the route ${name}.`;
    },
  });

const testRoute = ({ name }: AlertRoute) =>
  confirm({
    title: `Test ${name}`,
    verb: "Send",
    body: <p>The route gets a test alert and its recovery. That may notify whoever is on call.</p>,
    async act() {
      await change("TestAlertRoute", { name });
      return `${name} took the test.`;
    },
  });

const deleteRoute = ({ name }: AlertRoute) =>
  confirm({
    title: `Delete ${name}`,
    verb: "Delete",
    danger: true,
    body: <p>Its undelivered notices are dropped, and it hears of no more recoveries.</p>,
    async act() {
      await change("DeleteAlertRoute", { name });
      return `Deleted the route ${name}.`;
    },
  });

function Subject({ alert: { kind, subject } }: { alert: Alert }) {
  if (subject === "(other)") return <>{subject}</>;
  const isOfQueue = kind === "ALERT_KIND_LATE" || kind === "ALERT_KIND_NO_WORKER";
  const list = isOfQueue ? "queues" : kind === "ALERT_KIND_CLOCK_SKEW" && "workers";
  return list ? <a href={href([list], { q: subject })}>{subject}</a> : <JobLink name={subject} />;
}

const Firing = ({ alerts, watched }: { alerts: Alert[]; watched: boolean }) => (
  <Table
    rows={alerts}
    id={(alert) => alert.id}
    empty={
      <Empty
        icon={BellOff}
        title={watched ? "No alert is firing" : "No alert fires until there is a route"}
      />
    }
    columns={[
      { head: "About", width: 170, cell: (alert) => <Subject alert={alert} /> },
      {
        head: "Alert",
        width: 190,
        cell: ({ kind, clear_since }) => (
          <Badge tone={clear_since ? "idle" : "bad"}>
            {kindWord(kind)}
            {clear_since && ", clearing"}
          </Badge>
        ),
      },
      { head: "Summary", least: 240, cell: (alert) => <Prose text={alert.summary} /> },
      { head: "Run", width: 90, cell: ({ run }) => (run ? <RunLink id={run} /> : <None />) },
      { head: "Routes", width: 150, cell: ({ routes }) => <Clip text={routes.join(", ")} /> },
      { head: "Since", width: 110, cell: ({ since }) => <Ago time={since} /> },
    ]}
  />
);

function Routes({ statuses, refusal }: { statuses: AlertRouteStatus[]; refusal?: string }) {
  const rows = statuses.flatMap(({ route, ...rest }) => (route ? [{ route, ...rest }] : []));
  return (
    <Table
      rows={rows}
      id={({ route }) => route.name}
      empty={
        <Empty icon={BellRing} title="There is no route">
          <p>A route takes alerts to Slack, PagerDuty or a webhook.</p>
        </Empty>
      }
      columns={[
        { head: "Route", width: 170, cell: ({ route }) => <b title={route.name}>{route.name}</b> },
        { head: "To", width: 100, cell: ({ route }) => SERVICES[route.service] },
        { head: "Takes", least: 160, cell: ({ route }) => <Prose text={takes(route)} /> },
        {
          head: "State",
          width: 90,
          cell: ({ fault }) => (
            <Badge tone={fault ? "bad" : "good"}>{fault ? "failing" : "ready"}</Badge>
          ),
        },
        { head: "Cause", least: 160, cell: ({ fault }) => <Prose text={fault} /> },
        {
          head: "Waiting",
          width: 80,
          right: true,
          cell: (row) => <Count value={row.undelivered} />,
        },
        {
          head: <span class="unseen">Actions</span>,
          width: 220,
          right: true,
          cell: ({ route }) =>
            route.name !== FLAG_ROUTE && (
              <>
                <Action kind="small" refusal={refusal} onClick={() => testRoute(route)}>
                  Test
                </Action>{" "}
                <Action kind="small" refusal={refusal} onClick={() => setRoute([], route)}>
                  Change
                </Action>{" "}
                <Action kind="small" refusal={refusal} onClick={() => deleteRoute(route)}>
                  Delete
                </Action>
              </>
            ),
        },
      ]}
    />
  );
}

export function Alerts() {
  const [alerts, routes, me] = [useLive("ListAlerts", {}), useLive("ListAlertRoutes", {}), useMe()];
  const refusal = me && me.role !== "ROLE_ADMIN" ? "Only an admin may manage routes" : undefined;
  const names = routes.data?.routes.map(({ route }) => route?.name ?? "") ?? [];
  const { undelivered = [], undelivered_total: total = 0 } = alerts.data ?? {};
  return (
    <Page
      title="Alerts"
      about="What is wrong, and who is told. Each route also hears of the recovery."
      actions={
        <Action kind="primary" icon={Plus} refusal={refusal} onClick={() => setRoute(names)}>
          Add a route
        </Action>
      }
    >
      <Card title="Firing">
        <Loaded query={alerts}>{(answer) => <Firing {...answer} />}</Loaded>
      </Card>
      <Card title="Routes">
        <Loaded query={routes}>
          {(answer) => <Routes statuses={answer.routes} refusal={refusal} />}
        </Loaded>
      </Card>
      {total > 0 && (
        <Card
          title="Undelivered"
          note={
            total > undelivered.length
              ? `the oldest ${count(undelivered.length)} of ${count(total)}`
              : undefined
          }
        >
          <Table
            rows={undelivered}
            id={(notice) => notice.id}
            columns={[
              { head: "Route", width: 170, cell: ({ route }) => <Clip text={route} /> },
              {
                head: "Notice",
                width: 100,
                cell: ({ resolved }) => (resolved ? "resolved" : "firing"),
              },
              { head: "Summary", cell: ({ alert }) => <Clip text={alert?.summary} /> },
              { head: "Queued", width: 110, cell: ({ time }) => <Ago time={time} /> },
            ]}
          />
        </Card>
      )}
    </Page>
  );
}
