import { ScrollText } from "lucide-preact";
import { useLive } from "../api/queries";
import type { AuditEntry } from "../api/types";
import { useQueryString } from "../lib/route";
import { Card, Clip, JobLink, Page, RunLink, When } from "../ui/basics";
import { Empty, Loaded } from "../ui/feedback";
import { PAGE_SIZE, Pager, Table } from "../ui/table";

function Subject({ action, subject }: AuditEntry) {
  if (action.startsWith("run.") && /^r-\d+$/.test(subject)) return <RunLink id={subject} />;
  return action.startsWith("job.") && /^\S+$/.test(subject) ? (
    <JobLink name={subject} />
  ) : (
    <Clip text={subject} />
  );
}

export function Audit() {
  const { page } = useQueryString();
  return (
    <Page title="Audit" about="Who changed, ran or cancelled what.">
      <Card>
        <Loaded query={useLive("ListAudit", { page, limit: PAGE_SIZE }, { every: 5000 })}>
          {({ entries, next_page }) => (
            <>
              <Table
                rows={entries}
                id={(entry) => String(entries.indexOf(entry))}
                empty={<Empty icon={ScrollText} title="Nothing has been changed yet" />}
                columns={[
                  { head: "Time", width: 190, cell: (entry) => <When time={entry.time} /> },
                  { head: "Who", width: 160, cell: (entry) => <Clip text={entry.actor} /> },
                  {
                    head: "Action",
                    width: 160,
                    cell: (entry) => <span class="tag">{entry.action}</span>,
                  },
                  { head: "Subject", width: 240, cell: (entry) => <Subject {...entry} /> },
                  { head: "Detail", cell: (entry) => <Clip text={entry.detail} muted /> },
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
