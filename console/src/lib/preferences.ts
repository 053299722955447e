import { createStore, remembered } from "./store";

/** One of `choices`, kept in this browser; the first is the default. */
function preference<const T extends string>(key: string, choices: [T, ...T[]]) {
  const memory = remembered("localStorage", key);
  const store = createStore(choices.find((choice) => choice === memory.read()) ?? choices[0]);
  function set(choice: T) {
    memory.write(choice);
    store.set(choice);
  }
  return { ...store, set };
}

export const theme = preference("theme", ["system", "light", "dark"]);
export const zone = preference("zone", ["local", "utc"]);
