import { Inbox } from "lucide-preact";
import { useLive } from "../api/queries";
import { span } from "../lib/format";
import { useQueryString } from "../lib/route";
import { segmentsOf } from "../lib/segments";
import { ATTEMPT_STATES, chosen } from "../lib/states";
import { useSettled } from "../lib/time";
import { Ago, Card, Clip, JobLink, Page, Prose, RunLink, StateBadge } from "../ui/basics";
import { SearchBox, StateFilter } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { PAGE_SIZE, Pager, Table } from "../ui/table";
import { RunTabs } from "./runs";

const ENDINGS = ATTEMPT_STATES.filter((state) => state !== "ATTEMPT_STATE_RUNNING");

export function Attempts() {
  const { job = "", state, page } = useQueryString();
  const request = {
    job: useSettled(job.trim(), 200),
    states: chosen(ENDINGS, state),
    page,
    limit: PAGE_SIZE,
  };
  return (
    <Page title="Runs">
      <RunTabs current="Attempts" />
      <Card>
        <div class="filters">
          <SearchBox label="A job's whole name" name="job" />
          <StateFilter states={ENDINGS} />
        </div>
        <Loaded query={useLive("ListAttempts", request)}>
          {({ attempts, next_page }) => (
            <>
              <Table
                rows={attempts}
                id={(a) => `${a.run} ${a.task} ${a.number}`}
                empty={<Empty icon={Inbox} title="No finished attempt matches" />}
                columns={[
                  {
                    head: "Run",
                    width: 100,
                    cell: (a) => (
                      <RunLink id={a.run} task={a.task === "main" ? undefined : a.task} />
                    ),
                  },
                  {
                    head: "Job",
                    width: 140,
                    cell: (a) => (
                      <span class="prose">
                        <JobLink name={a.job} />
                      </span>
                    ),
                  },
                  { head: "Task", width: 104, cell: (a) => <Clip text={a.task} /> },
                  { head: "Attempt", width: 70, right: true, cell: (a) => a.number },
                  { head: "State", width: 116, cell: (a) => <StateBadge state={a.state} /> },
                  { head: "Worker", width: 96, cell: (a) => <Clip text={a.worker} muted /> },
                  {
                    head: "Duration",
                    width: 84,
                    right: true,
                    cell: (a) => span(segmentsOf(a, 0).lengths.execution),
                  },
                  { head: "Ended", width: 92, right: true, cell: (a) => <Ago time={a.ended} /> },
                  { head: "Error", least: 210, cell: (a) => <Prose text={a.error} muted /> },
                ]}
              />
              <Pager next={next_page} />
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
