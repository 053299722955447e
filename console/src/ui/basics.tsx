// The small pieces that every page is made of.
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { count, dateTime, exact, instantOf, relative } from "../lib/format";
import { href } from "../lib/route";
import { toneOf, word, type State, type Tone } from "../lib/states";
import { useNow } from "../lib/time";

export interface Parent {
  children?: ComponentChildren;
}

interface PageProps extends Parent {
  title: string;
  /** Links to the pages above this one. */
  trail?: ComponentChildren[];
  badges?: ComponentChildren;
  about?: ComponentChildren;
  actions?: ComponentChildren;
}

export function Page({ title, trail = [], badges, about, actions, children }: PageProps) {
  useEffect(() => {
    document.title = `${title} · Duely`;
  }, [title]);
  return (
    <>
      <header class="page-head">
        <div class="page-title">
          {trail.map((link) => (
            <span class="crumb">{link}</span>
          ))}
          <h1>{title}</h1>
          {badges}
        </div>
        <div class="actions">{actions}</div>
        {about && <p class="about">{about}</p>}
      </header>
      {children}
    </>
  );
}

interface CardProps extends Parent {
  title?: string;
  note?: ComponentChildren;
  tools?: ComponentChildren;
}

export const Card = ({ title, note, tools, children }: CardProps) => (
  <section class="card" aria-label={title}>
    {(title ?? tools) && (
      <header>
        {title && <h2>{title}</h2>}
        {note && <span class="muted">{note}</span>}
        {tools && <div class="tools">{tools}</div>}
      </header>
    )}
    {children}
  </section>
);

export const Badge = ({ tone, title, children }: Parent & { tone: Tone; title?: string }) => (
  <span class="badge" data-tone={tone} title={title}>
    {children}
  </span>
);

export const StateBadge = ({ state }: { state: State }) => (
  <span class="badge state" data-tone={toneOf(state)} data-state={word(state)}>
    {word(state)}
  </span>
);

export const None = () => <span class="faint">–</span>;

/** A count that fades when it is zero, so that the others stand out. */
export const Count = ({ value }: { value: number | string }) => (
  <span class={Number(value) ? undefined : "faint"}>{count(value)}</span>
);

/** One line of someone's text, whole in its tooltip. */
export const Clip = ({ text, muted }: { text?: string; muted?: boolean }) =>
  text ? (
    <span class={muted ? "muted" : undefined} title={text}>
      {text}
    </span>
  ) : (
    <None />
  );

/** A sentence in a table, on as many lines as it needs, up to a few. */
export const Prose = ({ text, muted }: { text?: string; muted?: boolean }) =>
  text ? (
    <span class={muted ? "prose muted" : "prose"} title={text}>
      {text}
    </span>
  ) : (
    <None />
  );

/** A time that is `ahead` reads "now" between its passing and the next poll. */
export function Ago({ time, ahead }: { time?: string; ahead?: boolean }) {
  const now = useNow();
  if (!time) return <None />;
  return (
    <time dateTime={time} title={exact(instantOf(time))}>
      {relative(instantOf(time), ahead ? Math.min(now, instantOf(time)) : now)}
    </time>
  );
}

export const When = ({ time }: { time?: string }) =>
  time ? (
    <time dateTime={time} title={exact(instantOf(time))}>
      {dateTime(instantOf(time))}
    </time>
  ) : (
    <None />
  );

/** An HTTP follow-up's run is named "<job>:on_success", and links to that job. */
export const jobHref = (name: string) =>
  href(["jobs", name.replace(/:on_(success|failure|finish|late)$/, "")]);

export const JobLink = ({ name }: { name: string }) => (
  <a href={jobHref(name)} title={name}>
    {name}
  </a>
);

/** Links to the jobs, which may be only the first of `total`. */
export const JobLinks = ({ names, total = names.length }: { names: string[]; total?: number }) => (
  <>
    {names.map((name, i) => (
      <>
        {i > 0 && ", "}
        <JobLink name={name} />
      </>
    ))}
    {total > names.length && ` and ${count(total - names.length)} more`}
  </>
);

export const RunLink = ({ id, task }: { id: string; task?: string }) => (
  <a class="mono" href={href(["runs", id], { task })}>
    {id}
  </a>
);

export const EventLink = ({ id }: { id: string }) => (
  <a class="mono" href={href(["events", id])}>
    {id}
  </a>
);

/** Names and values; those without a value are left out. */
export const Facts = ({ facts }: { facts: [string, ComponentChildren][] }) => (
  <dl class="facts">
    {facts
      .filter(([, value]) => value)
      .map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
  </dl>
);

export const Stat = (props: Parent & { label: string; note?: ComponentChildren; to?: string }) => {
  const Tag = props.to ? "a" : "div";
  return (
    <Tag class="stat" href={props.to}>
      <span class="muted">{props.label}</span>
      <strong>{props.children}</strong>
      <span class="muted">{props.note}</span>
    </Tag>
  );
};

/** A bar of coloured parts, as shares of `total`. A part above zero is always visible. */
export const Bar = ({ parts, total }: { parts: [string, number][]; total: number }) => (
  <span class="bar" aria-hidden>
    {parts.map(
      ([tone, size]) =>
        size > 0 && <i data-tone={tone} style={{ width: `${(100 * size) / (total || size)}%` }} />,
    )}
  </span>
);

export const Meter = ({ used, of }: { used: number; of: number }) => (
  <span class="meter">
    <Bar parts={[[used >= of ? "warn" : "busy", used]]} total={of} />
    <span>
      {count(used)} <span class="muted">of {count(of)}</span>
    </span>
  </span>
);

export const Key = ({ tone, title, children }: Parent & { tone: string; title?: string }) => (
  <span class="key" data-tone={tone} title={title}>
    {children}
  </span>
);
