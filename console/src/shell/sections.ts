import {
  CalendarClock,
  Gauge,
  Layers,
  LayoutDashboard,
  ListChecks,
  Lock,
  ScrollText,
  Server,
  Timer,
  UserCheck,
  Workflow,
  Zap,
} from "lucide-preact";

/** The sidebar's entries. "g" and then `key` goes to one; `also` is a page that belongs to it. */
export const SECTIONS = [
  { name: "Overview", path: "", key: "o", icon: LayoutDashboard },
  { name: "Jobs", path: "jobs", key: "j", icon: CalendarClock, also: "new-job" },
  { name: "Runs", path: "runs", key: "r", icon: ListChecks, also: "attempts" },
  { name: "Events", path: "events", key: "e", icon: Zap },
  { name: "Dependencies", path: "dependencies", key: "d", icon: Workflow },
  { name: "Approvals", path: "approvals", key: "p", icon: UserCheck },
  { name: "Latency", path: "latency", key: "t", icon: Timer },
  { name: "Workers", path: "workers", key: "w", icon: Server, heading: "Capacity" },
  { name: "Queues", path: "queues", key: "q", icon: Layers },
  { name: "Locks", path: "locks", key: "k", icon: Lock },
  { name: "Limits", path: "limits", key: "l", icon: Gauge },
  { name: "Audit", path: "audit", key: "a", icon: ScrollText, heading: "Record", admin: true },
];
