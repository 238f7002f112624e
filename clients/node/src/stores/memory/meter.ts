import type { Spec } from "../../rules/policy.js";
import { fail } from "../../rules/units.js";

/** A wait that never ends. */
export const NEVER = Infinity;

/** What a receipt remembers of one rule's charge. Its algorithm says what the last two mean. */
export interface Part {
  cost: number;
  generation: number;
  place: number | string;
  mark?: string;
}

/** What a rule has used. It is never changed, so a call that fails leaves nothing behind. */
export interface Use {
  /** The time of the last charge, or 0 for slots. */
  readonly time: number;
  /** How many hits or slots it lists. */
  readonly length?: number;
}

/** The rule, limit and time by which a meter reads the stored use. */
export interface Reading {
  spec: Spec;
  /** The limit in force. */
  limit: number;
  time: number;
  overrideLimit: number;
  overrideEnd: number;
}

/** One rule's use at one instant, from which its waits count. Each algorithm is one of these. */
export interface Meter {
  /** In whole units, rounded up. */
  readonly used: number;
  /** The whole units that still fit. Negative when use exceeds the limit. */
  readonly room: number;
  readonly isIdle: boolean;
  /** The shortest wait after which `cost` fits. Asked only when it does not fit now. */
  waitFor(cost: number): number;
  waitUntilIdle(): number;
  /** Adds `cost`, at least 1, whether or not it fits. A slot's lease runs from `start`. */
  charge(cost: number, start: number): [Use, place: Part["place"], mark?: string];
  /** The use without up to `amount` of an earlier hit, as far as that still counts. */
  giveBack(part: Part, amount: number): Use | undefined;
}

export function checkUse(used: number): void {
  if (used > Number.MAX_SAFE_INTEGER) fail("COST would take the key's use past 2^53 - 1");
}

export const product = (a: number, b: number) => BigInt(a) * BigInt(b);
export const dividedUp = (a: bigint, b: number) => Number((a + BigInt(b) - 1n) / BigInt(b));
