// Notices, and what stands in for content that is loading, empty or refused.
import type { UseQueryResult } from "@tanstack/preact-query";
import {
  CircleAlert,
  CircleCheck,
  CloudOff,
  Info,
  Lock,
  Search,
  TriangleAlert,
  type LucideIcon,
} from "lucide-preact";
import type { ComponentChildren } from "preact";
import { hasCode } from "../api/client";
import type { Tone } from "../lib/states";
import type { Parent } from "./basics";

export const TONE_ICONS = {
  good: CircleCheck,
  bad: CircleAlert,
  warn: TriangleAlert,
  busy: Info,
  idle: Info,
};

interface NoticeProps extends Parent {
  tone: Tone;
  title: ComponentChildren;
  actions?: ComponentChildren;
  alert?: boolean;
}

export function Notice({ tone, title, actions, alert, children }: NoticeProps) {
  const Icon = TONE_ICONS[tone];
  return (
    <div class="notice" data-tone={tone} role={alert ? "alert" : undefined}>
      <Icon size={16} />
      <div>
        <strong>{title}</strong>
        {children && <div class="muted">{children}</div>}
      </div>
      {actions && <div class="actions">{actions}</div>}
    </div>
  );
}

export const Empty = (props: Parent & { icon: LucideIcon; title: string }) => (
  <div class="empty">
    <props.icon size={20} />
    <strong>{props.title}</strong>
    {props.children}
  </div>
);

function explain(error: Error): [LucideIcon, string, string] {
  if (hasCode(error, "not_found")) {
    return [Search, "Not found", "Check the namespace. Finished runs leave history after a time."];
  }
  if (hasCode(error, "permission_denied")) {
    return [Lock, "Not allowed", "Choose another namespace, or sign in with another token."];
  }
  if (hasCode(error, "unreachable", "unavailable")) {
    return [CloudOff, "No answer", "This page keeps trying, and will fill in by itself."];
  }
  return [CircleAlert, "This could not be loaded", ""];
}

export function Failure({ error }: { error: Error }) {
  const [icon, title, advice] = explain(error);
  return (
    <div role="alert">
      <Empty icon={icon} title={title}>
        <p>{error.message}</p>
        {advice && <p>{advice}</p>}
      </Empty>
    </div>
  );
}

/** The query's last error, kept while the next poll is under way so that it does not flicker. */
const lastErrors = new WeakMap<object, Error>();

export function errorOf(query: UseQueryResult) {
  if (query.error) lastErrors.set(query.refetch, query.error);
  const retrying = query.errorUpdateCount > 0 && query.errorUpdatedAt > query.dataUpdatedAt;
  return retrying ? lastErrors.get(query.refetch) : undefined;
}

interface LoadedProps<T> {
  query: UseQueryResult<T>;
  children: (data: T) => ComponentChildren;
}

/** Shows a query's data. Through an outage the last answer stays; the shell says that it is old. */
export function Loaded<T>({ query, children }: LoadedProps<T>) {
  const error = errorOf(query);
  const outage = hasCode(error, "unreachable", "unavailable", "unknown", "deadline_exceeded");
  if (error && !(outage && query.data !== undefined && !query.isPlaceholderData)) {
    return <Failure error={error} />;
  }
  if (query.data === undefined) return <div class="loading" role="status" aria-label="Loading" />;
  return <>{children(query.data)}</>;
}
