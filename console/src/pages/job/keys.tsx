// The keys of a job's `concurrency` and `rate`, each of which can be given limits of its own.
import { KeyRound, Plus } from "lucide-preact";
import { change, useLive } from "../../api/queries";
import type { Job, KeyLimit, Rate } from "../../api/types";
import { count, span, spanOf } from "../../lib/format";
import { Badge, Card, Count } from "../../ui/basics";
import { Action, Field, SearchBox } from "../../ui/controls";
import { confirm } from "../../ui/dialog";
import { Empty, Loaded } from "../../ui/feedback";
import { SearchedTable } from "../../ui/table";

const MOST = 2 ** 32 - 1;

export const hasKeys = ({ spec }: Job) => !!(spec?.concurrency_key || spec?.rate_key);

const periodOf = (rate?: Rate) => spanOf(rate?.per) || 1000;

export const rateWords = (rate: Rate) => `${count(rate.count)} in ${span(periodOf(rate))}`;

const setKeyLimit = ({ name, spec }: Job, limit?: KeyLimit) =>
  confirm({
    title: limit ? `Change the key ${limit.key}` : "Give a key its own limit",
    verb: "Set",
    body: (
      <>
        <p>The change takes effect at once. An empty field gives the key the job's own limit.</p>
        {!limit && (
          <Field label="Key" hint="with its parameters filled in">
            <input name="key" required spellcheck={false} />
          </Field>
        )}
        {spec?.concurrency_key && (
          <Field label="Tasks at once" hint="0 pauses the key">
            <input
              name="concurrency"
              type="number"
              min={0}
              max={MOST}
              defaultValue={limit?.concurrency?.toString()}
            />
          </Field>
        )}
        {spec?.rate_key && (
          <div class="pair">
            <Field label="Starts">
              <input
                name="count"
                type="number"
                min={1}
                max={MOST}
                defaultValue={limit?.rate?.count.toString()}
              />
            </Field>
            <Field label="In so many seconds">
              <input
                name="per"
                type="number"
                min={0.001}
                step={0.001}
                required
                defaultValue={String(periodOf(limit?.rate ?? spec.rate) / 1000)}
              />
            </Field>
          </div>
        )}
      </>
    ),
    async act(field) {
      const key = limit?.key ?? field("key");
      const concurrency = field("concurrency") ? Number(field("concurrency")) : undefined;
      const per = `${Number(field("per"))}s`;
      const rate = field("count") ? { count: Number(field("count")), per } : undefined;
      await change("SetKeyLimit", { job: name, limit: { key, concurrency, rate } });
      const isOwn = concurrency !== undefined || rate;
      return isOwn ? `Set the limit of ${key}.` : `${key} has the job's own limits.`;
    },
  });

const Inherited = ({ words }: { words: string }) => <span class="muted">{words}, the job's</span>;

function Concurrency({ job, limit: { concurrency } }: { job: Job; limit: KeyLimit }) {
  if (concurrency === undefined) return <Inherited words={count(job.spec?.concurrency ?? 0)} />;
  return concurrency === 0 ? <Badge tone="warn">paused</Badge> : <b>{count(concurrency)}</b>;
}

function KeyRate({ job: { spec }, limit: { rate } }: { job: Job; limit: KeyLimit }) {
  if (rate) return <b>{rateWords(rate)}</b>;
  return spec?.rate ? <Inherited words={rateWords(spec.rate)} /> : null;
}

export function Keys({ job }: { job: Job }) {
  const query = useLive("ListKeys", { name: job.name });
  const { keys = [], total = "0" } = query.data ?? {};
  const rows = keys.map(({ limit = { key: "" }, running, waiting }) => ({
    limit,
    running,
    waiting,
  }));
  const note =
    Number(total) > keys.length &&
    `Of ${count(total)}, only the ${count(keys.length)} with the most waiters are listed.`;
  const tools = (
    <>
      <SearchBox label="Search keys" />
      <Action icon={Plus} onClick={() => setKeyLimit(job)}>
        Limit a key
      </Action>
    </>
  );
  return (
    <Card title="Keys" note={note} tools={tools}>
      <Loaded query={query}>
        {() => (
          <SearchedTable<{ limit: KeyLimit; running: number; waiting: string }>
            rows={rows}
            id={({ limit }) => limit.key}
            text={({ limit }) => limit.key}
            empty={<Empty icon={KeyRound} title="No key has a task, or a limit of its own" />}
            columns={[
              { head: "Key", cell: ({ limit: { key } }) => <b title={key}>{key}</b> },
              !!job.spec?.concurrency_key && {
                head: "Concurrency",
                width: 170,
                cell: ({ limit }) => <Concurrency job={job} limit={limit} />,
              },
              !!job.spec?.rate_key && {
                head: "Rate",
                width: 210,
                cell: ({ limit }) => <KeyRate job={job} limit={limit} />,
              },
              {
                head: "Running",
                width: 100,
                right: true,
                cell: ({ running }) => <Count value={running} />,
              },
              {
                head: "Waiting",
                width: 100,
                right: true,
                cell: ({ waiting }) => <Count value={waiting} />,
              },
              {
                head: <span class="unseen">Actions</span>,
                width: 120,
                right: true,
                cell: ({ limit }) => (
                  <Action kind="small" onClick={() => setKeyLimit(job, limit)}>
                    Change
                  </Action>
                ),
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
