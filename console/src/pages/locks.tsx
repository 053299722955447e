import { Lock } from "lucide-preact";
import { useLive } from "../api/queries";
import { count } from "../lib/format";
import { Ago, Card, Clip, Count, JobLink, None, Page, RunLink } from "../ui/basics";
import { SearchBox } from "../ui/controls";
import { Empty, Loaded } from "../ui/feedback";
import { SearchedTable } from "../ui/table";

/** The API lists no more than this many. */
const API_LOCKS = 1000;

export const Locks = () => (
  <Page
    title="Locks"
    about="Keys that are held or waited for. To free one, cancel the run that holds it."
    actions={<SearchBox label="Search locks" />}
  >
    <Card>
      <Loaded query={useLive("ListLocks", {})}>
        {({ locks }) => (
          <>
            <SearchedTable
              rows={locks}
              id={(lock) => lock.key}
              text={(lock) => `${lock.key} ${lock.job} ${lock.run}`}
              empty={
                <Empty icon={Lock} title="No lock is held">
                  <p>
                    A job takes one with a line such as <code>lock: "budget/{"{account}"}"</code>.
                  </p>
                </Empty>
              }
              columns={[
                { head: "Key", cell: (lock) => <b title={lock.key}>{lock.key}</b> },
                {
                  head: "Held by",
                  width: 120,
                  cell: ({ run }) => (run ? <RunLink id={run} /> : <None />),
                },
                { head: "Job", cell: ({ job }) => (job ? <JobLink name={job} /> : <None />) },
                { head: "Worker", width: 160, cell: (lock) => <Clip text={lock.worker} muted /> },
                {
                  head: "Since",
                  width: 120,
                  right: true,
                  cell: (lock) => <Ago time={lock.since} />,
                },
                {
                  head: "Waiting",
                  width: 100,
                  right: true,
                  cell: (lock) => <Count value={lock.waiting} />,
                },
                {
                  head: "Fencing token",
                  width: 140,
                  right: true,
                  cell: ({ fencing_token }) => (fencing_token === "0" ? <None /> : fencing_token),
                },
              ]}
            />
            {locks.length >= API_LOCKS && (
              <p class="pager">
                Only the {count(locks.length)} locks with the most waiters are listed and searched.
                A waiting run names its lock.
              </p>
            )}
          </>
        )}
      </Loaded>
    </Card>
  </Page>
);
