import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** A browser of this machine: the one that the variable names, or else `name` on PATH. */
export function findBrowser(variable: string, name: string) {
  const candidates = (process.env.PATH ?? "").split(delimiter).map((dir) => join(dir, name));
  const path = process.env[variable] ?? candidates.find((path) => existsSync(path));
  if (!path) throw new Error(`Put ${name} on PATH, or its path in ${variable}.`);
  return path;
}
