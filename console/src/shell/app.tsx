import { Search } from "lucide-preact";
import { useErrorBoundary, useLayoutEffect, useRef } from "preact/hooks";
import { useIdentity, useMe } from "../api/queries";
import { theme, zone } from "../lib/preferences";
import { href, namespace, route, setQuery } from "../lib/route";
import { Alerts } from "../pages/alerts";
import { Approvals } from "../pages/approvals";
import { Attempts } from "../pages/attempts";
import { Audit } from "../pages/audit";
import { Dependencies } from "../pages/dependencies/dependencies";
import { Editor } from "../pages/editor/editor";
import { EventPage } from "../pages/events/event";
import { Events } from "../pages/events/events";
import { JobPage } from "../pages/job/job";
import { Jobs } from "../pages/jobs";
import { Latency } from "../pages/latency";
import { Limits } from "../pages/limits";
import { Locks } from "../pages/locks";
import { Overview } from "../pages/overview/overview";
import { Queues } from "../pages/queues";
import { RunPage } from "../pages/run/run";
import { Runs } from "../pages/runs";
import { Trends, TrendsOf } from "../pages/trends/trends";
import { Tokens } from "../pages/tokens";
import { Upcoming } from "../pages/upcoming";
import { Workers } from "../pages/workers";
import { Overlays, closeDialog } from "../ui/dialog";
import { Empty, Failure, Loaded } from "../ui/feedback";
import { MaintenanceNotice } from "../ui/maintenance";
import { useShortcuts } from "./keys";
import { Outage } from "./outage";
import { Sidebar } from "./sidebar";
import { SignIn } from "./sign-in";

export function App() {
  const chosenTheme = theme.useValue();
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = chosenTheme;
  }, [chosenTheme]);
  return <Loaded query={useIdentity()}>{(me) => (me ? <Shell /> : <SignIn />)}</Loaded>;
}

function Shell() {
  const { path, query } = route.useValue();
  const main = useRef<HTMLElement>(null);
  const place = JSON.stringify([namespace(), path]);
  const chosenZone = zone.useValue();
  useShortcuts();

  // A token for other namespaces than the default one starts in its first.
  const scopes = useMe()?.namespaces ?? [];
  const home = !query.ns && !scopes.includes("default") ? scopes[0] : undefined;
  useLayoutEffect(() => {
    if (home) setQuery({ ns: home });
  }, [home, place]);

  useLayoutEffect(() => {
    closeDialog();
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement))
      main.current?.focus({ preventScroll: true });
  }, [place]);

  if (home) return null;
  return (
    <div class="shell">
      <Sidebar key={namespace()} />
      <main ref={main} tabIndex={-1}>
        <Outage key={namespace()} />
        <MaintenanceNotice key={`maintenance of ${namespace()}`} />
        <Content key={place + chosenZone} path={path} />
      </main>
      <Overlays />
    </div>
  );
}

const LISTS = new Map(
  Object.entries({
    "": Overview,
    jobs: Jobs,
    runs: Runs,
    attempts: Attempts,
    upcoming: Upcoming,
    events: Events,
    dependencies: Dependencies,
    approvals: Approvals,
    alerts: Alerts,
    latency: Latency,
    trends: Trends,
    workers: Workers,
    queues: Queues,
    locks: Locks,
    limits: Limits,
    audit: Audit,
    tokens: Tokens,
  }),
);

function Content({ path: [section = "", name, view] }: { path: string[] }) {
  const [crash] = useErrorBoundary() as [Error | undefined, unknown];
  if (crash) return <Failure error={crash} />;
  if (section === "new-job") return <Editor />;
  if (section === "jobs" && name) {
    return view === "edit" ? <Editor name={name} /> : <JobPage name={name} />;
  }
  if (section === "runs" && name) return <RunPage id={name} />;
  if (section === "events" && name) return <EventPage id={name} />;
  if (section === "workers" && name) return <TrendsOf by="worker" name={name} section="Workers" />;
  if (section === "trends" && name && view)
    return <TrendsOf by={name} name={view} section="Trends" />;
  const List = LISTS.get(section);
  if (List) return <List />;
  return (
    <Empty icon={Search} title="There is no such page">
      <a href={href([])}>Go to the overview</a>
    </Empty>
  );
}
