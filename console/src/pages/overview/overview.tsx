import { CircleCheck, Inbox } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { Status } from "../../api/types";
import { count, plural, span, spanOf } from "../../lib/format";
import { href } from "../../lib/route";
import { toneOf } from "../../lib/states";
import {
  Ago,
  Badge,
  Card,
  Clip,
  Count,
  Facts,
  JobLink,
  Page,
  RunLink,
  Stat,
} from "../../ui/basics";
import { Empty, Loaded, TONE_ICONS } from "../../ui/feedback";
import { StartMaintenance } from "../../ui/maintenance";
import { Table } from "../../ui/table";
import { FindingLink, Sentence } from "../../ui/why";
import { Lateness, Throughput, useWindow } from "./charts";
import { ByLabel } from "./labels";

export function Overview() {
  const status = useLive("GetStatus", {});
  const window = useWindow();
  const latency = useLive("GetLatency", { window: window.duration });
  const step = latency.data && span(spanOf(latency.data.step));
  return (
    <Page
      title="Overview"
      actions={
        <>
          <StartMaintenance />
          {window.control}
        </>
      }
    >
      <Loaded query={status}>
        {(status) => (
          <>
            <Health status={status} />
            <Figures status={status} />
            <div class="halves">
              <Card title="Throughput" note={step && `attempts ended in each ${step}`}>
                <Loaded query={latency}>{(latency) => <Throughput latency={latency} />}</Loaded>
              </Card>
              <Card
                title="Lateness"
                note="mean, from due to started"
                tools={<a href={href(["latency"])}>Details</a>}
              >
                <Loaded query={latency}>{(latency) => <Lateness latency={latency} />}</Loaded>
              </Card>
            </div>
            <div class="halves">
              <Workload status={status} />
              <Failures />
            </div>
            <ByLabel />
            <Cluster status={status} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

const HEADLINES = {
  LEVEL_UNSPECIFIED: "Health is unknown",
  LEVEL_OK: "Healthy",
  LEVEL_WARNING: "Needs attention",
  LEVEL_ERROR: "Something is wrong",
};

function Health({ status }: { status: Status }) {
  const tone = toneOf(status.health);
  const Icon = TONE_ICONS[tone];
  return (
    <section class="card health" data-tone={tone} aria-label="Health">
      <header>
        <Icon size={18} />
        <h2>{HEADLINES[status.health]}</h2>
        <span class="muted">
          {status.leader ? `${status.leader} leads` : "No master leads"}, with{" "}
          {plural(status.workers, "worker")}.
        </span>
        {status.jobs === "0" && (
          <a class="tools" href={href(["new-job"])}>
            Create your first job
          </a>
        )}
      </header>
      {status.findings.length > 0 && (
        <ul>
          {status.findings.map((finding) => (
            <li>
              <Badge tone={finding.level === "LEVEL_OK" ? "busy" : toneOf(finding.level)}>
                {finding.cause.replaceAll("_", " ")}
              </Badge>
              <p>
                <Sentence text={finding.sentence} />
              </p>
              <FindingLink finding={finding} />
            </li>
          ))}
        </ul>
      )}
    </section>
  );
}

function Figures({ status }: { status: Status }) {
  const lateness = status.latency?.lateness;
  const measured = lateness && lateness.count !== "0";
  return (
    <div class="card stats">
      <Stat label="Jobs" to={href(["jobs"])} note={plural(status.pending_runs, "pending run")}>
        {count(status.jobs)}
      </Stat>
      <Stat label="Running" to={href(["runs"], { state: "running" })} note="tasks on workers">
        {count(status.running)}
      </Stat>
      <Stat label="Waiting" to={href(["runs"], { state: "waiting" })} note="runs, holding no slot">
        {count(status.waiting_runs)}
      </Stat>
      <Stat label="Backlog" to={href(["queues"])} note="tasks waiting for a slot">
        {count(status.backlog)}
      </Stat>
      <Stat label="Load" to={href(["workers"])} note={`of ${plural(status.slots, "slot")}`}>
        {Math.round(status.load)}%
      </Stat>
      <Stat
        label="Lateness, p99"
        to={href(["latency"])}
        note={measured ? `p50 ${span(lateness.p50_ms)}, last 5 min` : "nothing ran in 5 min"}
      >
        {measured ? span(lateness.p99_ms) : "–"}
      </Stat>
    </div>
  );
}

const ROWS = 6;

const Workload = ({ status }: { status: Status }) => (
  <Card
    title="Busiest jobs"
    note="unfinished runs"
    tools={<a href={href(["runs"], { state: "scheduled,queued,running,waiting" })}>All</a>}
  >
    <Table
      rows={status.workload.slice(0, ROWS)}
      id={(row) => row.job}
      columns={[
        { head: "Job", cell: (row) => <JobLink name={row.job} /> },
        { head: "Running", width: 90, right: true, cell: (row) => <Count value={row.running} /> },
        { head: "Waiting", width: 90, right: true, cell: (row) => <Count value={row.waiting} /> },
        { head: "Queued", width: 90, right: true, cell: (row) => <Count value={row.queued} /> },
        {
          head: "Scheduled",
          width: 100,
          right: true,
          cell: (row) => <Count value={row.scheduled} />,
        },
      ]}
      empty={<Empty icon={Inbox} title="No run is waiting or running" />}
    />
  </Card>
);

function Failures() {
  const request = { filter: { states: ["RUN_STATE_FAILED" as const] }, limit: ROWS };
  return (
    <Card title="Latest failures" tools={<a href={href(["runs"], { state: "failed" })}>All</a>}>
      <Loaded query={useLive("ListRuns", request, { every: 5000 })}>
        {({ runs }) => (
          <Table
            rows={runs}
            id={(run) => run.id}
            columns={[
              { head: "Run", width: 96, cell: (run) => <RunLink id={run.id} /> },
              {
                head: "Job and reason",
                cell: (run) => (
                  <>
                    <Clip text={run.job} />
                    <small title={run.reason}>{run.reason}</small>
                  </>
                ),
              },
              { head: "Ended", width: 104, right: true, cell: (run) => <Ago time={run.ended} /> },
            ]}
            empty={<Empty icon={CircleCheck} title="No failed run is on record" />}
          />
        )}
      </Loaded>
    </Card>
  );
}

const TAKEOVERS: Record<string, string | undefined> = {
  gone: "whose process had ended",
  silent: "which had gone silent",
};

const Epoch = ({ status: { cluster, epoch, takeover } }: { status: Status }) => (
  <>
    cluster {cluster}, epoch {epoch}
    {takeover && (
      <>
        ; taken over <Ago time={takeover.time} /> from {takeover.from},{" "}
        {TAKEOVERS[takeover.cause] ?? "which had handed over or lost its lease"}
      </>
    )}
  </>
);

const Cluster = ({ status }: { status: Status }) => (
  <div class="halves">
    <Card title="Masters" note={<Epoch status={status} />}>
      <Table
        rows={status.masters}
        id={(master) => master.name + master.address}
        columns={[
          { head: "Name", cell: (master) => <Clip text={master.name} /> },
          { head: "Address", cell: (master) => <Clip text={master.address} muted /> },
          { head: "Version", width: 80, cell: (master) => <Clip text={master.version} muted /> },
          {
            head: "Role",
            width: 150,
            right: true,
            cell: ({ leads }) =>
              leads.length ? (
                <Badge tone="good">leads partition {leads.join(", ")}</Badge>
              ) : (
                <Badge tone="idle">standby</Badge>
              ),
          },
        ]}
        empty={<Empty icon={Inbox} title="No master is registered in etcd" />}
      />
    </Card>
    <Card title="Configuration">
      <Facts
        facts={[
          ...Object.entries(status.configuration).map(([name, value]): [string, string] => [
            name.replaceAll("_", " "),
            value,
          ]),
          ["history lag", span(spanOf(status.history_lag))],
        ]}
      />
    </Card>
  </div>
);
