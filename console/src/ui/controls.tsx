import { Search, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useMayChange } from "../api/queries";
import { setFilter, setQuery, useQueryString } from "../lib/route";
import { chosen, slug, toneOf, unknownStates, word, type State } from "../lib/states";
import type { Parent } from "./basics";

interface ActionProps extends Parent {
  icon?: LucideIcon;
  kind?: "primary" | "danger" | "small";
  disabled?: boolean;
  /** Why this person cannot use it, although the token may make changes. */
  refusal?: string | false;
  onClick: () => void;
}

/** A button that leads to a change, and so is off for a role that may only view. */
export function Action({ icon: Icon, kind, disabled, refusal, onClick, children }: ActionProps) {
  const reason = useMayChange() ? refusal : "Your role may only view";
  return (
    <button
      class={kind}
      disabled={disabled || !!reason}
      title={reason || undefined}
      onClick={onClick}
    >
      {Icon && <Icon size={14} />}
      {children}
    </button>
  );
}

interface SearchProps {
  label: string;
  name?: string;
  /** For a filter that has nothing to do with the page's list. */
  keepPage?: boolean;
}

/** Edits one of the URL's filters. */
export function SearchBox({ label, name = "q", keepPage }: SearchProps) {
  const set = keepPage ? setQuery : setFilter;
  const value = useQueryString()[name] ?? "";
  return (
    <label class="search">
      <Search size={14} />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={value}
        spellcheck={false}
        onInput={(event) => set({ [name]: event.currentTarget.value })}
      />
      <kbd aria-hidden>/</kbd>
    </label>
  );
}

interface ChoiceProps<T> {
  label: string;
  value: T;
  choices: readonly (readonly [value: T, shown: ComponentChildren, name?: string])[];
  onChange: (value: T) => void;
}

export function Segmented<T extends string>({ label, value, choices, onChange }: ChoiceProps<T>) {
  return (
    <div class="segmented" role="group" aria-label={label}>
      {choices.map(([choice, shown, name]) => (
        <button
          type="button"
          aria-pressed={choice === value}
          aria-label={name}
          title={name}
          onClick={() => onChange(choice)}
        >
          {shown}
        </button>
      ))}
    </div>
  );
}

export function Select({ label, value, choices, onChange }: ChoiceProps<string>) {
  const known = choices.some(([choice]) => choice === value);
  return (
    <select
      aria-label={label}
      value={value}
      onChange={(event) => onChange(event.currentTarget.value)}
    >
      {choices.map(([choice, shown]) => (
        <option value={choice}>{shown}</option>
      ))}
      {!known && <option value={value}>{value}</option>}
    </select>
  );
}

/** Toggles the states in the URL's `state`. */
export function StateFilter({ states }: { states: State[] }) {
  const { state: slugs } = useQueryString();
  const on = chosen(states, slugs);
  function toggle(state: State) {
    const next = states.filter((other) => on.includes(other) !== (other === state));
    setFilter({ state: next.map(slug).join(",") });
  }
  return (
    <div class="chips" role="group" aria-label="States">
      {states.map((state) => (
        <button
          data-tone={toneOf(state)}
          aria-pressed={on.includes(state)}
          onClick={() => toggle(state)}
        >
          {word(state)}
        </button>
      ))}
      <IgnoredFilters filters={unknownStates(states, slugs).map((name) => `state=${name}`)} />
    </div>
  );
}

/** Says which of the URL's filters mean nothing, since the list is then wider than was asked. */
export const IgnoredFilters = ({ filters }: { filters: string[] }) =>
  filters.length ? (
    <p class="ignored" data-tone="warn" role="alert">
      Not understood, and so not applied: {filters.join(", ")}.
    </p>
  ) : null;

export const Tabs = ({ tabs, current }: { tabs: [string, string][]; current: string }) => (
  <nav class="tabs" aria-label="Views">
    {tabs.map(([name, to]) => (
      <a href={to} aria-current={name === current ? "page" : undefined}>
        {name}
      </a>
    ))}
  </nav>
);

export const Field = ({ label, hint, children }: Parent & { label: string; hint?: string }) => (
  <label class="field">
    <span>
      {label} {hint && <span class="muted">{hint}</span>}
    </span>
    {children}
  </label>
);
