import { ChevronLeft, ChevronRight, ChevronsLeft, ChevronsRight } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { count } from "../lib/format";
import { setQuery, useQueryString } from "../lib/route";
import type { Parent } from "./basics";

export const PAGE_SIZE = 50;

export interface Column<T> {
  head: ComponentChildren;
  cell: (row: T) => ComponentChildren;
  /** In pixels. Columns without one share the rest. */
  width?: number;
  /** The least width of a column without `width`. Below it, the table scrolls. */
  least?: number;
  right?: boolean;
  hint?: string;
}

interface TableProps<T> {
  rows: T[];
  columns: (Column<T> | false)[];
  id: (row: T) => string;
  empty?: ComponentChildren;
}

/** A click anywhere in a row follows its first link, unless it selected text. */
function followRow(event: MouseEvent) {
  const target = event.target as Element;
  if (target.closest("a, button") || !getSelection()?.isCollapsed) return;
  target.closest("tr")?.querySelector<HTMLElement>("td:first-child a")?.click();
}

export function Table<T>({ rows, id, empty, ...props }: TableProps<T>) {
  if (!rows.length) return <>{empty}</>;
  const columns = props.columns.filter((column) => column !== false);
  const least = columns.reduce((sum, column) => sum + (column.width ?? column.least ?? 120), 0);
  return (
    <div class="scroll">
      <table style={{ minWidth: `${least}px` }}>
        <thead>
          <tr>
            {columns.map(({ head, width, right, hint }) => (
              <th
                scope="col"
                class={right ? "right" : undefined}
                style={{ width: width ? `${width}px` : undefined }}
                title={hint}
              >
                {head}
              </th>
            ))}
          </tr>
        </thead>
        <tbody onClick={followRow}>
          {rows.map((row) => (
            <tr key={id(row)}>
              {columns.map(({ cell, right }) => (
                <td class={right ? "right" : undefined}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface PagerProps extends Parent {
  next: string;
  /** For a list whose pages can be worked out. */
  previous?: string;
  last?: string;
  /** The page's name in the URL, for a second list on one page. */
  name?: string;
}

/** Moves through a list by the URL's `page`. Cursors only lead on, so it remembers the way back. */
export function Pager({ next, previous, last, name = "page", children }: PagerProps) {
  const page = useQueryString()[name] ?? "";
  const before = useRef(new Map<string, string>()).current;
  const back = previous ?? before.get(page);
  if (!page && !next) return children ? <footer class="pager">{children}</footer> : null;
  function turn(event: MouseEvent, to?: string) {
    if (to === next && to !== page) before.set(to, page);
    setQuery({ [name]: to });
    const card = (event.target as Element).closest(".card");
    if (card && card.getBoundingClientRect().top < 0) card.scrollIntoView();
  }
  return (
    <footer class="pager">
      <span>{children}</span>
      <button disabled={!page} onClick={(event) => turn(event)}>
        <ChevronsLeft size={14} /> First
      </button>
      <button disabled={!page || back === undefined} onClick={(event) => turn(event, back)}>
        <ChevronLeft size={14} /> Previous
      </button>
      <button disabled={!next} onClick={(event) => turn(event, next)}>
        Next <ChevronRight size={14} />
      </button>
      {last && (
        <button disabled={!next} onClick={(event) => turn(event, last)}>
          Last <ChevronsRight size={14} />
        </button>
      )}
    </footer>
  );
}

/** For a list that the API gives whole: searches by the URL's `q`, and shows a page of it. */
export function SearchedTable<T>({
  rows,
  text,
  ...table
}: TableProps<T> & { text: (row: T) => string }) {
  const { q = "", page } = useQueryString();
  const found = rows.filter((row) => text(row).toLowerCase().includes(q.trim().toLowerCase()));
  const from = Number(page) > 0 && Number(page) < found.length ? Number(page) : 0;
  const to = Math.min(from + PAGE_SIZE, found.length);
  if (rows.length && !found.length) return <p class="empty">Nothing matches “{q}”.</p>;
  return (
    <>
      <Table {...table} rows={found.slice(from, to)} />
      <Pager next={to < found.length ? String(to) : ""}>
        {found.length > PAGE_SIZE && `${count(from + 1)} to ${count(to)} of ${count(found.length)}`}
      </Pager>
    </>
  );
}
