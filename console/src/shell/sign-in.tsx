import type { TargetedSubmitEvent } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, hasCode, signIn, signInOptions } from "../api/client";
import { queries, warnings } from "../api/queries";
import { Field } from "../ui/controls";
import { Notice } from "../ui/feedback";
import { Brand } from "./sidebar";

async function enter(token: string) {
  await signIn(token.trim());
  await call("WhoAmI", {}).catch((error: unknown) => {
    if (!hasCode(error, "unauthenticated")) throw error;
    throw new Error(
      "The token is good, but the browser did not keep the cookie. Allow cookies here.",
    );
  });
  // They were meant for whoever was here when the session ended.
  warnings.set([]);
  await queries.resetQueries();
}

const goToProvider = () =>
  location.assign(`v1/login?${new URLSearchParams({ to: location.hash.slice(1) })}`);

export function SignIn() {
  const token = useRef<HTMLInputElement>(null);
  const [error, setError] = useState<Error>();
  const [hasProvider, setHasProvider] = useState(false);
  useEffect(() => {
    document.title = "Sign in · Duely";
    token.current?.focus();
    signInOptions().then(
      ({ provider, refusal }) => {
        setHasProvider(provider);
        if (refusal) setError((typed) => typed ?? new Error(refusal));
      },
      // Signing in with a token will say what is wrong.
      () => undefined,
    );
  }, []);
  function submit(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    enter(token.current?.value ?? "").catch(setError);
  }
  return (
    <main class="sign-in">
      <Brand />
      <form class="card" onSubmit={submit}>
        <h1>Sign in</h1>
        {hasProvider && (
          <>
            <button type="button" class="primary" onClick={goToProvider}>
              Continue with single sign-on
            </button>
            <p class="muted">Or use a token.</p>
          </>
        )}
        <Field label="Token">
          <input
            ref={token}
            class="mono"
            type="password"
            autoComplete="current-password"
            required
          />
        </Field>
        {error && <Notice tone="bad" title={error.message} alert />}
        <button class={hasProvider ? undefined : "primary"}>Sign in</button>
      </form>
      <p class="muted">
        An admin makes tokens with <code>duely token create</code>.
      </p>
    </main>
  );
}
