/** The secrets that a worker offers. */

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";

import { Failure, SettingsError } from "../errors.js";
import { messageOf } from "../json.js";

// A name that stays inside the directory, and passes over Kubernetes' own `..data` entries.
const NAME = /^[\w-][\w.-]*$/;

export interface Secrets {
  variables: Map<string, string>;
  directory: string | undefined;
}

export function findSecrets(names: readonly string[], directory: string | undefined): Secrets {
  // Whoever wrote NAME=VALUE must not find the value in a log.
  if (typeof names === "string" || !names.every((name) => NAME.test(name))) {
    throw new SettingsError("secrets: expected a list of the names of variables");
  }
  const variables = new Map<string, string>();
  for (const name of names) {
    const value = process.env[name];
    if (value === undefined) throw new SettingsError(`secrets: there is no variable ${name}`);
    variables.set(name, value);
  }
  try {
    if (directory !== undefined) readdirSync(directory);
  } catch (error) {
    throw new SettingsError(`secretsDir: ${messageOf(error)}`);
  }
  return { variables, directory };
}

/** A directory that cannot be read just now offers nothing. */
export function secretNames({ variables, directory }: Secrets): string[] {
  const names = new Set(variables.keys());
  try {
    for (const name of directory === undefined ? [] : readdirSync(directory)) {
      const file = NAME.test(name) && statSync(join(directory!, name), { throwIfNoEntry: false });
      if (file && file.isFile()) names.add(name);
    }
  } catch {
    return [...variables.keys()].sort();
  }
  return [...names].sort();
}

export function readSecret({ variables, directory }: Secrets, name: string): string {
  const variable = variables.get(name);
  if (variable !== undefined) return variable;
  if (directory === undefined || !NAME.test(name)) {
    throw new Failure(`this worker does not offer the secret ${name}`);
  }
  try {
    const bytes = readFileSync(join(directory, name));
    // Editors and `echo` end a file with a line break that is no part of the secret.
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replace(/\r?\n$/, "");
  } catch (error) {
    throw new Failure(`cannot read the secret ${name}: ${messageOf(error)}`);
  }
}
