// RL.HIT and RL.MHIT: checks in, verdicts and receipts out.

import type { Check, Cost, Fields, Receipt } from "./decision.js";
import { LimiterError } from "./errors.js";
import { MAX_NAME } from "./rules/policy.js";
import { fitted } from "./rules/rule.js";
import { bad, count } from "./settings.js";
import type { Store } from "./stores/store.js";

/** A decision, as far as amending it goes. */
type Charged = { receipts: Receipt[] };

export const isSlot = ({ spec }: Check) => spec.algorithm === "concurrent";

export const shareCount = (a: Check, b: Check) => a.spec.id === b.spec.id && a.key === b.key;

export const findRepeat = (checks: Check[]) =>
  checks.find((check) => checks.find((other) => shareCount(check, other)) !== check);

const hasRate = (checks: Check[], name: string) =>
  checks.some((check) => check.spec.name === name && !isSlot(check));

export const policyOf = (checks: Check[]) => checks.map(({ spec }) => spec.text).join("; ");

/** The checks of each key, in the order in which the keys first appear. */
export function byKey(checks: Check[]): Check[][] {
  if (checks.every(({ key }) => key === checks[0]?.key)) return [checks];
  const keys = new Set(checks.map(({ key }) => key));
  return [...keys].map((key) => checks.filter((check) => check.key === key));
}

/** Sends one command for the checks of one key or more. The reply is a receipt, and their rows. */
export function send(store: Store, groups: Check[][], words: string[]) {
  const args = [];
  for (const group of groups) args.push((group[0] as Check).key, policyOf(group));
  const isOneKey = groups.length === 1;
  if (isOneKey) args.push("EACH", ...words);
  else args.push(["EACH", ...words].join(" "));
  return store.send(isOneKey ? "RL.HIT" : "RL.MHIT", args) as Promise<[string, ...Fields[]]>;
}

/** Refuses a bad cost here, where the server's error would be taken for an outage. */
export function checkedCost(checks: Check[], cost: Cost): Cost {
  if (typeof cost !== "object" || cost === null) return count("cost", cost);
  const entries = Object.entries(cost).map(([given, value]) => {
    const name = fitted(given, MAX_NAME);
    if (!hasRate(checks, name)) bad("the name of a cost", "that of one of the rates", given);
    return [name, count(`the cost of ${given}`, value)];
  });
  return Object.fromEntries(entries);
}

export function costWords(checks: Check[], cost: Cost | undefined): string[] {
  if (typeof cost !== "object") return cost === undefined ? [] : ["COST", String(cost)];
  const named = Object.entries(cost).filter(([name]) => hasRate(checks, name));
  return named.flatMap(([name, value]) => ["COST", `${name}=${value}`]);
}

/** Corrects a hit to a checked cost. True if something was settled, and nothing failed. */
export async function settle(hit: Charged, cost: Cost): Promise<boolean> {
  const open = hit.receipts.filter(({ isSettled }) => !isSettled);
  const results = open.map(async (receipt) => {
    const words = costWords(receipt.checks, cost);
    receipt.isSettled = true;
    const reply = words.length ? await amend(receipt, "SETTLE", words) : [];
    if (!(reply instanceof LimiterError)) return true;
    receipt.isSettled = reply.mayHaveRun;
    return false;
  });
  return open.length > 0 && (await Promise.all(results)).every(Boolean);
}

/** Renews or frees a hit's slots. True if it has some, and that worked for all. */
export async function amendSlots(hit: Charged, mode: "RENEW" | "RELEASE"): Promise<boolean> {
  const held = hit.receipts.filter(({ checks }) => checks.some(isSlot));
  const results = held.map(async (receipt) => {
    const reply = await (mode === "RELEASE" ? release(receipt) : amend(receipt, mode, []));
    if (reply instanceof LimiterError) return false;
    return receipt.checks.every(({ spec }, i) => spec.shadow || reply[i + 1]?.[0] === 1);
  });
  return held.length > 0 && (await Promise.all(results)).every(Boolean);
}

export async function refund(hit: Charged): Promise<boolean> {
  const [isRefunded] = await Promise.all([settle(hit, 0), amendSlots(hit, "RELEASE")]);
  return isRefunded;
}

/** Renews a hit's slots until the function that it returns is called, which frees them. */
export function hold(hit: Charged): (() => Promise<boolean>) | undefined {
  if (!hit.receipts.some(({ checks }) => checks.some(isSlot))) return undefined;
  const slots = hit.receipts.flatMap(({ checks }) => checks.filter(isSlot));
  const everyMs = Math.min(60_000, ...slots.map(({ spec }) => spec.leaseMs / 3));
  const timer = setInterval(() => amendSlots(hit, "RENEW"), everyMs).unref();
  return () => {
    clearInterval(timer);
    return amendSlots(hit, "RELEASE");
  };
}

/** A repeated release does nothing, so one that an outage stopped is sent again afterwards. */
async function release(receipt: Receipt, retries = 3) {
  const reply = await amend(receipt, "RELEASE", []);
  if (reply instanceof LimiterError && retries) {
    reply.recovery?.then(() => release(receipt, retries - 1));
  }
  return reply;
}

function amend({ store, checks, text }: Receipt, mode: string, words: string[]) {
  return send(store, byKey(checks), [...words, mode, text]).catch((error) =>
    error instanceof LimiterError ? error : Promise.reject(error),
  );
}
