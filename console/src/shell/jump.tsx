// One box that leads to any job, run or page.
import { CalendarClock, ListChecks, Search, type LucideIcon } from "lucide-preact";
import { useState } from "preact/hooks";
import { useLive } from "../api/queries";
import { count } from "../lib/format";
import { go, type Query } from "../lib/route";
import { useSettled } from "../lib/time";
import { Dialog, closeDialog, openDialog } from "../ui/dialog";
import { SECTIONS } from "./sections";

interface Place {
  name: string;
  kind: string;
  icon: LucideIcon;
  to: string[];
  query?: Query;
}

export const openJump = () => openDialog(<Jump />);

function Jump() {
  const [text, setText] = useState("");
  const [moved, setMoved] = useState(0);
  const search = text.trim().toLowerCase();
  const request = { search: useSettled(search, 100), limit: 8 };
  const found = useLive("ListJobs", request, { every: false, enabled: !!search }).data;
  const jobs = search ? (found?.jobs ?? []) : [];
  const run = /^(?:r-)?(\d+)$/.exec(search)?.[1];
  const options: Place[] = [
    ...(run ? [{ name: `r-${run}`, kind: "Run", icon: ListChecks, to: ["runs", `r-${run}`] }] : []),
    ...jobs.map(({ name }) => ({
      name,
      kind: "Job",
      icon: CalendarClock,
      to: ["jobs", name],
    })),
    ...SECTIONS.map(({ name, icon, path }) => ({ name, kind: "Page", icon, to: [path] })),
  ].filter(({ name }) => name.toLowerCase().includes(search));
  if (jobs.length && found?.next_page && request.search === search) {
    const name = `All ${count(found.total)} jobs that match`;
    options.push({ name, kind: "Page", icon: Search, to: ["jobs"], query: { q: search } });
  }
  const at = Math.max(0, Math.min(moved, options.length - 1));

  function choose(index: number) {
    const option = options[index];
    if (!option) return;
    closeDialog();
    go(option.to, option.query);
  }
  function onKey(event: KeyboardEvent) {
    if (event.key === "ArrowDown") setMoved(at + 1);
    else if (event.key === "ArrowUp") setMoved(at - 1);
    else if (event.key === "Enter") choose(at);
    else return;
    event.preventDefault();
  }
  return (
    <Dialog label="Go to">
      <div class="palette">
        <input
          role="combobox"
          aria-label="A job, a run or a page"
          aria-expanded
          aria-controls="places"
          aria-activedescendant={`place-${at}`}
          placeholder="A job, a run or a page"
          value={text}
          onInput={(event) => (setText(event.currentTarget.value), setMoved(0))}
          onKeyDown={onKey}
        />
        <ul id="places" role="listbox">
          {options.map((option, index) => (
            <li
              id={`place-${index}`}
              role="option"
              aria-selected={index === at}
              onClick={() => choose(index)}
            >
              <option.icon size={15} /> <span>{option.name}</span> <small>{option.kind}</small>
            </li>
          ))}
        </ul>
        {!options.length && <p class="empty">Nothing by that name.</p>}
      </div>
    </Dialog>
  );
}
