import { Send, Zap } from "lucide-preact";
import { useLive } from "../../api/queries";
import type { Event as Occurrence } from "../../api/types";
import { plural } from "../../lib/format";
import { setFilter, useQueryString } from "../../lib/route";
import { word } from "../../lib/states";
import { useSettled } from "../../lib/time";
import { Card, Clip, EventLink, JobLink, Page, Prose, RunLink, When } from "../../ui/basics";
import { Action, SearchBox, Select } from "../../ui/controls";
import { Empty, Loaded } from "../../ui/feedback";
import { PAGE_SIZE, Pager, Table } from "../../ui/table";
import { emit } from "./emit";
import { EffectBadge, Reason, whyNothing } from "./event";
import { Topics } from "./topics";

/** How many of an event's outcomes its row shows. */
const SHOWN = 4;

/** With a `job`, only the outcome for that job. */
function Outcomes({ event, job }: { event: Occurrence; job: string }) {
  if (!event.outcomes.length) return <Prose text={whyNothing(event)} muted={!event.error} />;
  const outcomes = event.outcomes.filter((outcome) => !job || outcome.job === job);
  return (
    <>
      {outcomes.slice(0, SHOWN).map(({ job, effect, run, reason }) => (
        <span class="prose">
          <EffectBadge effect={effect} /> <JobLink name={job} />{" "}
          {run ? <RunLink id={run} /> : <Reason text={reason} />}
        </span>
      ))}
      {outcomes.length > SHOWN && <small>and {plural(outcomes.length - SHOWN, "other job")}</small>}
    </>
  );
}

export function Events() {
  const { page, name = "", job = "", failed } = useQueryString();
  const filter = {
    name: useSettled(name.trim(), 200),
    job: useSettled(job.trim(), 200),
    failed: !!failed,
  };
  const events = useLive("ListEvents", { ...filter, page, limit: PAGE_SIZE });
  const empty = Object.values(filter).some(Boolean) ? (
    <Empty icon={Zap} title="No event matches these filters" />
  ) : (
    <Empty icon={Zap} title="No events yet">
      <p>
        Give a job a <code>trigger</code>, then send its event here or with <code>duely emit</code>.
      </p>
    </Empty>
  );
  return (
    <Page
      title="Events"
      about="What each event started, or why it started nothing."
      actions={
        <Action kind="primary" icon={Send} onClick={() => emit()}>
          Emit an event
        </Action>
      }
    >
      <Card>
        <div class="filters">
          <SearchBox label="An event or a topic" name="name" />
          <SearchBox label="A job that it triggers" name="job" />
          <Select
            label="Outcome"
            value={failed ? "true" : ""}
            choices={[
              ["", "Any outcome"],
              ["true", "Errors and refusals"],
            ]}
            onChange={(failed) => setFilter({ failed })}
          />
        </div>
        <Loaded query={events}>
          {({ events, next_page }) => (
            <>
              <Table
                rows={events}
                id={(event) => event.id}
                empty={empty}
                columns={[
                  { head: "Event", width: 104, cell: (event) => <EventLink id={event.id} /> },
                  { head: "Taken", width: 172, cell: (event) => <When time={event.time} /> },
                  {
                    head: "Source",
                    width: 92,
                    cell: (event) => <Clip text={word(event.source)} muted />,
                  },
                  { head: "Name", width: 180, cell: (event) => <Prose text={event.name} /> },
                  {
                    head: "Outcome",
                    least: 280,
                    cell: (event) => <Outcomes event={event} job={filter.job} />,
                  },
                ]}
              />
              <Pager next={next_page} />
            </>
          )}
        </Loaded>
      </Card>
      <Topics />
    </Page>
  );
}
