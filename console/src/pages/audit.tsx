import { ScrollText } from "lucide-preact";
import { useLive } from "../api/queries";
import type { AuditEntry } from "../api/types";
import { onDay, zoneName } from "../lib/format";
import { setFilter, useQueryString } from "../lib/route";
import { useSettled } from "../lib/time";
import { Card, Clip, JobLink, Page, Prose, RunLink, When } from "../ui/basics";
import { IgnoredFilters, SearchBox, Select } from "../ui/controls";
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

/** The first words of the actions. The URL may also name a whole one, such as "job.delete". */
const KINDS = "job run calendar queue limit worker token namespace backup".split(" ");

function DayFilter({ label, name }: { label: string; name: string }) {
  return (
    <label class="day" title={`A day in ${zoneName()}`}>
      <span class="muted">{label}</span>
      <input
        type="date"
        max="9998-12-31"
        value={useQueryString()[name] ?? ""}
        onInput={(event) => setFilter({ [name]: event.currentTarget.value })}
      />
    </label>
  );
}

export function Audit() {
  const { page, q = "", actor = "", action = "", from = "", to = "" } = useQueryString();
  const filter = {
    search: useSettled(q.trim(), 200),
    actor: useSettled(actor.trim(), 200),
    action,
    since: onDay(from, "00:00:00"),
    until: onDay(to, "23:59:59.999"),
  };
  const ignored = [
    ...(from && !filter.since ? [`from=${from}`] : []),
    ...(to && !filter.until ? [`to=${to}`] : []),
  ];
  const empty = Object.values(filter).some(Boolean)
    ? "No entry matches these filters"
    : "Nothing has been changed yet";
  const audit = useLive("ListAudit", { ...filter, page, limit: PAGE_SIZE }, { every: 5000 });
  return (
    <Page title="Audit" about="Who changed, ran or cancelled what.">
      <Card>
        <div class="filters">
          <SearchBox label="Subject or detail" />
          <SearchBox label="Who, by whole name" name="actor" />
          <Select
            label="Action"
            value={action}
            choices={[["", "Any action"], ...KINDS.map((kind) => [kind, `${kind}.*`] as const)]}
            onChange={(action) => setFilter({ action })}
          />
          <DayFilter label="From" name="from" />
          <DayFilter label="To" name="to" />
          <IgnoredFilters filters={ignored} />
        </div>
        <Loaded query={audit}>
          {({ entries, next_page }) => (
            <>
              <Table
                rows={entries}
                id={(entry) => String(entries.indexOf(entry))}
                empty={<Empty icon={ScrollText} title={empty} />}
                columns={[
                  { head: "Time", width: 186, cell: (entry) => <When time={entry.time} /> },
                  { head: "Who", width: 140, cell: (entry) => <Clip text={entry.actor} /> },
                  {
                    head: "Action",
                    width: 140,
                    cell: (entry) => <span class="tag">{entry.action}</span>,
                  },
                  {
                    head: "Subject",
                    width: 200,
                    cell: (entry) => (
                      <span class="prose">
                        <Subject {...entry} />
                      </span>
                    ),
                  },
                  {
                    head: "Detail",
                    least: 240,
                    cell: (entry) => <Prose text={entry.detail} muted />,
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
