// Tags and parameters, as people type them: name=value.

/** Nothing if a pair has no name, or if a name comes twice. */
function read(texts: string[]) {
  const pairs = texts.map((text): [string, string] => {
    const at = text.indexOf("=");
    return [text.slice(0, Math.max(0, at)).trim(), text.slice(at + 1)];
  });
  const names = new Set(pairs.map(([name]) => name));
  return names.has("") || names.size < pairs.length ? undefined : Object.fromEntries(pairs);
}

/** Reads "a=1, b=2". A comma that no "name=" follows is part of a value. */
export const readPairs = (text = "") => read(text.trim() ? text.trim().split(/,(?=[^,=]+=)/) : []);

export const writePairs = (pairs: Record<string, string>) =>
  Object.entries(pairs)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");

/** Reads one pair from each line that is not blank. */
export const readLines = (text: string) => read(text.split(/\r?\n/).filter((line) => line.trim()));

export const badLines = (label: string) =>
  `${label}: write one name=value on each line, and no name twice.`;

/** The same as `readLines`, for a form's field. */
export function pairsOfLines(label: string, text: string) {
  const pairs = readLines(text);
  if (!pairs) throw new Error(badLines(label));
  return pairs;
}
