import { CircleCheck } from "lucide-preact";
import { useLive } from "../api/queries";
import { useQueryString } from "../lib/route";
import { Ago, Card, Clip, JobLink, Page, RunLink } from "../ui/basics";
import { Empty, Loaded } from "../ui/feedback";
import { PAGE_SIZE, Pager, Table } from "../ui/table";
import { Decide, Decisions, approvers } from "./run/decide";

export function Approvals() {
  const { page } = useQueryString();
  return (
    <Page title="Approvals" about="Steps that wait for a person, those of the oldest run first.">
      <Card>
        <Loaded query={useLive("ListApprovals", { page, limit: PAGE_SIZE })}>
          {({ approvals, next_page }) => (
            <>
              <Table
                rows={approvals}
                id={({ run, step }) => `${run} ${step?.name}`}
                empty={<Empty icon={CircleCheck} title="Nothing waits for approval" />}
                columns={[
                  { head: "Run", width: 96, cell: ({ run }) => <RunLink id={run} /> },
                  {
                    head: "Job",
                    width: 140,
                    cell: ({ job, key }) => (
                      <span class="prose">
                        <JobLink name={job} />
                        <small>{key}</small>
                      </span>
                    ),
                  },
                  {
                    head: "Step",
                    least: 180,
                    cell: ({ step }) => (
                      <>
                        <Clip text={step?.name} />
                        <small>{step?.approval?.description}</small>
                      </>
                    ),
                  },
                  { head: "Submitter", width: 110, cell: (it) => <Clip text={it.submitter} /> },
                  {
                    head: "Needs",
                    least: 170,
                    cell: ({ step }) => (
                      <>
                        <span class="prose">{approvers(step?.approval)}</span>
                        {step && <Decisions step={step} />}
                      </>
                    ),
                  },
                  { head: "Since", width: 96, cell: ({ step }) => <Ago time={step?.started} /> },
                  {
                    head: "Times out",
                    width: 110,
                    cell: ({ step }) => <Ago time={step?.until} ahead />,
                  },
                  {
                    head: "",
                    width: 196,
                    right: true,
                    cell: ({ run, step, submitter }) => (
                      <div class="actions row-actions">
                        {step && <Decide id={run} step={step} submitter={submitter} />}
                      </div>
                    ),
                  },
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
