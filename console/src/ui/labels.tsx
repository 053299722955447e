// Jobs' labels: shown, and typed as a filter.
import { readPairs } from "../lib/pairs";
import { href, useQueryString } from "../lib/route";
import { useSettled } from "../lib/time";
import { SearchBox } from "./controls";

/** Each leads to the jobs that have it. */
export const LabelLinks = ({ labels }: { labels: Record<string, string> }) => (
  <span class="tags">
    {Object.entries(labels).map(([key, value]) => (
      <a class="tag" href={href(["jobs"], { label: `${key}=${value}` })}>
        {key}={value}
      </a>
    ))}
  </span>
);

/** Nothing for what is no filter, as while a value has yet to be typed. */
export function readLabels(text?: string) {
  const labels = readPairs(text);
  return labels && Object.values(labels).every((value) => value.trim()) ? labels : undefined;
}

export const LabelBox = () => <SearchBox label="Label: key=value" name="label" />;

/** The URL's labels once typing has paused, and what `IgnoredFilters` must say of them. */
export function useLabels() {
  const typed = useSettled(useQueryString().label ?? "", 200);
  const labels = readLabels(typed);
  return { labels: labels ?? {}, ignored: labels ? [] : [`label=${typed}`] };
}
