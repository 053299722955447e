// The page and all of its filters live in the URL's fragment: #/runs?ns=billing&state=failed
import { createStore } from "./store";

export type Query = Record<string, string | undefined>;

function decode(part: string) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function parse() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return {
    path: path.split("/").filter(Boolean).map(decode),
    query: Object.fromEntries(new URLSearchParams(query.join("?"))) as Query,
  };
}

export const route = createStore(parse());
addEventListener("hashchange", () => route.set(parse()));

/** A link within the current namespace, unless `query` names another. Empty values are left out. */
export function href(path: string[], query: Query = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries({ ns: route.get().query.ns, ...query })) {
    if (value) search.set(name, value);
  }
  return `#/${path.map(encodeURIComponent).join("/")}${search.size ? `?${search}` : ""}`;
}

export function go(path: string[], query?: Query) {
  location.hash = href(path, query);
}

/** Changes filters in place, so that Back leaves the page instead of undoing each keystroke. */
export function setQuery(changes: Query) {
  const { path, query } = route.get();
  history.replaceState(null, "", href(path, { ...query, ...changes }));
  route.set(parse());
}

/** Changes filters, and goes back to the list's first page. */
export const setFilter = (changes: Query) => setQuery({ ...changes, page: undefined });

export const useQueryString = () => route.useValue().query;
export const namespace = () => route.get().query.ns || "default";
