// Live data. Queries poll while their page is visible, and pause while it is hidden.
import { QueryCache, QueryClient, keepPreviousData, useQuery } from "@tanstack/preact-query";
import { namespace } from "../lib/route";
import { createStore } from "../lib/store";
import { call, hasCode, type Method, type Request, type Response } from "./client";

const IDENTITY = ["WhoAmI"];

export const queries: QueryClient = new QueryClient({
  // "always": a master on this machine answers even when the browser is offline.
  defaultOptions: { queries: { retry: false, networkMode: "always", gcTime: 30_000 } },
  queryCache: new QueryCache({
    onError(error, query) {
      // The token was revoked, or the cookie is gone: asking who we are brings up the sign-in.
      if (hasCode(error, "unauthenticated") && query.queryKey[0] !== IDENTITY[0]) {
        void queries.invalidateQueries({ queryKey: IDENTITY }, { cancelRefetch: false });
      }
    },
  }),
});

/** What the operator should know about the changes made here. It stays until it is dismissed. */
export const warnings = createStore<string[]>([]);
export const warn = (...more: string[]) => warnings.set([...new Set([...warnings.get(), ...more])]);

/** Whether what is on screen may be out of date, because the cluster does not answer. */
export const outOfDate = createStore(false);

/** Calls a method in the namespace that the URL names. */
export const ask = <M extends Method>(method: M, request: Request<M>, signal?: AbortSignal) =>
  call(method, { namespace: namespace(), ...request }, signal);

type MayWarn = { [M in Method]: Response<M> extends { warnings: string[] } ? M : never }[Method];

/** Makes a change, and shows the warnings in the master's answer. */
export async function change<M extends MayWarn>(method: M, request: Request<M>) {
  const answer = await ask(method, request);
  warn(...answer.warnings);
  return answer;
}

interface Options<M extends Method> {
  /** Milliseconds between polls; false for none. */
  every?: number | false | ((last: Response<M> | undefined) => number);
  enabled?: boolean;
  /** Adds to the request at each poll, for what depends on the time. */
  atPoll?: () => Request<M>;
  /** Stands for `atPoll` in the query's key. */
  variant?: string;
}

/** Follows a method's answer. While a changed request loads, the last answer stays on screen. */
export function useLive<M extends Method>(
  method: M,
  request: Request<M>,
  options: Options<M> = {},
) {
  const { every = 2000, enabled, atPoll, variant } = options;
  const scope = namespace();
  return useQuery<Response<M>>({
    queryKey: [method, scope, request, variant],
    queryFn: ({ signal }) => call(method, { namespace: scope, ...request, ...atPoll?.() }, signal),
    refetchInterval: typeof every === "function" ? (query) => every(query.state.data) : every,
    placeholderData: keepPreviousData,
    enabled,
  });
}

/** Who is signed in; null when the cluster wants a token and has none from us. */
export const useIdentity = () =>
  useQuery({
    queryKey: IDENTITY,
    queryFn: () =>
      call("WhoAmI", {}).catch((error: unknown) => {
        if (hasCode(error, "unauthenticated")) return null;
        throw error;
      }),
    staleTime: 60_000,
    refetchInterval: (query) => query.state.status === "error" && 2000,
  });

export const useNamespaces = () =>
  useQuery({
    queryKey: ["ListNamespaces"],
    queryFn: () => call("ListNamespaces", {}),
    refetchInterval: 30_000,
  });

/** Whether to offer changes. This is a courtesy: the master checks every request. */
export function useMayChange() {
  const me = useMe();
  return !me || me.role === "ROLE_OPERATOR" || me.role === "ROLE_ADMIN";
}

const RANKS = ["ROLE_ADMIN", "ROLE_OPERATOR", "ROLE_VIEWER"] as const;

/** The token or the person, as seen from this namespace; undefined if the cluster asks for none. */
export function useMe() {
  const { token, session } = useIdentity().data ?? {};
  const roles = session?.roles ?? (token ? [token] : []);
  const everywhere = roles.filter(({ namespaces }) => !namespaces.length);
  const here = roles.filter((it) => everywhere.includes(it) || it.namespaces.includes(namespace()));
  const name = (session ?? token)?.name;
  if (name === undefined) return undefined;
  return {
    name,
    role: RANKS.find((rank) => here.some(({ role }) => role === rank)),
    /** Empty: every namespace. */
    namespaces: everywhere.length ? [] : roles.flatMap((it) => it.namespaces),
    runsCluster: everywhere.some(({ role }) => role === "ROLE_ADMIN"),
  };
}
