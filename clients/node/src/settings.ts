// Checks of options. Numbers and choices may come as text, as they do from the environment.

import { inspect } from "node:util";

export function bad(setting: string, right: string, value: unknown): never {
  throw new RangeError(`${setting} must be ${right}, not ${inspect(value)}`);
}

export function count(setting: string, value: unknown, least = 0, most = 2 ** 53 - 1): number {
  const number = /^\s*\d+(\.0*)?\s*$/.test(asText(value)) ? Number(value) : -1;
  if (number >= least && number <= most) return number;
  return bad(setting, `a whole number from ${least} to ${most}`, value);
}

/** A setting as the core takes it. A date is Unix seconds, and no other object is a number. */
export function asText(value: unknown): string {
  if (value instanceof Date) return String(value.getTime() / 1000);
  return Object(value) === value ? inspect(value, { depth: 0 }) : String(value);
}

export function choice<T extends string>(setting: string, value: unknown, choices: T[]): T {
  const word = String(value).trim().toLowerCase() as T;
  return choices.includes(word) ? word : bad(setting, `one of ${choices.join(", ")}`, value);
}

export function headerName(value: string): string {
  const name = String(value).trim().toLowerCase();
  return /^[\w!#$%&'*+.^`|~-]+$/.test(name) ? name : bad("a header's name", "a token", value);
}

/** Refuses a misspelt option, which would otherwise leave a limit quietly at its default. */
export function allowOnly(options: object, names: string): void {
  for (const name in options) {
    const known = names.split(" ");
    if (!known.includes(name)) bad("an option", `one of ${known.join(", ")}`, name);
  }
}

export function requireFunctions(callbacks: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(callbacks)) {
    if (value !== undefined && typeof value !== "function") bad(name, "a function", value);
  }
}
