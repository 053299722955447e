import { Layers } from "lucide-preact";
import { change, useLive } from "../api/queries";
import type { Queue } from "../api/types";
import { count, span, spanOf } from "../lib/format";
import { href } from "../lib/route";
import { Badge, Card, Count, Meter, None, Page } from "../ui/basics";
import { Action, SearchBox } from "../ui/controls";
import { confirm } from "../ui/dialog";
import { Empty, Loaded } from "../ui/feedback";
import { SearchedTable } from "../ui/table";
import { NoteField } from "./job/actions";

const QueueNote = ({ name }: { name: string }) => (
  <NoteField now={useLive("ListQueues", {}).data?.queues.find((queue) => queue.name === name)} />
);

const pause = (name: string) =>
  confirm({
    title: `Pause the queue ${name}`,
    verb: "Pause",
    body: (
      <>
        <p>
          No task of this queue starts until it is resumed. Running tasks go on, and new runs wait.
        </p>
        <QueueNote name={name} />
      </>
    ),
    act: (field) =>
      change("PauseQueue", { name, note: field("note") }).then(() => `Paused ${name}.`),
  });

const resume = (name: string) =>
  confirm({
    title: `Resume the queue ${name}`,
    verb: "Resume",
    body: <p>Its waiting tasks start as slots allow.</p>,
    act: () => change("ResumeQueue", { name }).then(() => `Resumed ${name}.`),
  });

function Condition({ queue }: { queue: Queue }) {
  const waiting = queue.backlog !== "0";
  if (queue.paused) return <Badge tone="warn">paused</Badge>;
  if (!queue.workers) return <Badge tone={waiting ? "bad" : "idle"}>no worker</Badge>;
  if (queue.unservable !== "0") {
    return (
      <Badge tone="bad" title="No live worker can run these tasks">
        {count(queue.unservable)} unservable
      </Badge>
    );
  }
  return waiting && !queue.free_slots ? (
    <Badge tone="warn">slots full</Badge>
  ) : (
    <Badge tone="good">open</Badge>
  );
}

export const Queues = () => (
  <Page
    title="Queues"
    about="Pools of workers, and the tasks that wait for them."
    actions={<SearchBox label="Search queues" />}
  >
    <Card>
      <Loaded query={useLive("ListQueues", {})}>
        {({ queues }) => (
          <SearchedTable
            rows={queues}
            id={(queue) => queue.name}
            text={(queue) => queue.name}
            empty={
              <Empty icon={Layers} title="No queue is in use">
                <p>A queue appears when a worker serves it or a run waits in it.</p>
              </Empty>
            }
            columns={[
              {
                head: "Queue",
                cell: ({ name, pause_note }) => (
                  <>
                    <b>{name}</b>
                    {pause_note && <small title={pause_note}>{pause_note}</small>}
                  </>
                ),
              },
              { head: "State", width: 140, cell: (queue) => <Condition queue={queue} /> },
              {
                head: "Backlog",
                hint: "Tasks that wait only for a worker",
                width: 96,
                right: true,
                cell: (queue) => <Count value={queue.backlog} />,
              },
              {
                head: "Oldest wait",
                width: 110,
                right: true,
                cell: (queue) =>
                  queue.backlog === "0" ? <None /> : span(spanOf(queue.oldest_wait)),
              },
              {
                head: "Held",
                hint: "Tasks behind a lock, a limit, a pause or a backoff",
                width: 96,
                right: true,
                cell: (queue) => <Count value={queue.held} />,
              },
              {
                head: "Lag",
                hint: "The consumer group's lag on Kafka",
                width: 80,
                right: true,
                cell: ({ lag }) => (lag ? <Count value={lag} /> : <None />),
              },
              {
                head: "Workers",
                width: 90,
                right: true,
                cell: (queue) => (
                  <a href={href(["workers"], { q: queue.name })}>{count(queue.workers)}</a>
                ),
              },
              {
                head: "Slots in use",
                width: 180,
                cell: ({ slots, running }) =>
                  slots ? <Meter used={Number(running)} of={slots} /> : <None />,
              },
              {
                head: <span class="unseen">Actions</span>,
                width: 100,
                right: true,
                cell: ({ name, paused }) => (
                  <Action kind="small" onClick={() => (paused ? resume : pause)(name)}>
                    {paused ? "Resume" : "Pause"}
                  </Action>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  </Page>
);
