import { useLayoutEffect, useState } from "preact/hooks";

/** A value outside the component tree, and a hook that follows it. */
export function createStore<T>(initial: T) {
  let value = initial;
  const listeners = new Set<() => void>();
  const get = () => value;
  function set(next: T) {
    value = next;
    for (const listener of listeners) listener();
  }
  function useValue() {
    const [, show] = useState(get);
    useLayoutEffect(() => {
      const listener = () => show(get);
      listeners.add(listener);
      listener();
      return () => void listeners.delete(listener);
    }, []);
    return value;
  }
  return { get, set, useValue };
}

/** Removes all that this tab remembers. */
export function forgetSession() {
  try {
    for (const key of Object.keys(sessionStorage)) {
      if (key.startsWith("duely.")) sessionStorage.removeItem(key);
    }
  } catch {
    // A browser that refuses storage has kept nothing.
  }
}

/** Browsers may refuse storage, or have it full. The console then works without a memory. */
export function remembered(storage: "localStorage" | "sessionStorage", key: string) {
  return {
    read() {
      try {
        return window[storage].getItem(`duely.${key}`);
      } catch {
        return null;
      }
    },
    write(value: string | null) {
      try {
        if (value === null) window[storage].removeItem(`duely.${key}`);
        else window[storage].setItem(`duely.${key}`, value);
        return true;
      } catch {
        return false;
      }
    },
  };
}
