import type { Spec } from "./rules/policy.js";
import type { Rule } from "./rules/rule.js";
import type { Store } from "./stores/store.js";

/** A rule as one hit uses it: with its key, and the settings chosen for that hit. */
export interface Check {
  key: string;
  rule: Rule;
  spec: Spec;
}

/** One cost for every rate, or costs by the rules' names. */
export type Cost = number | Readonly<Record<string, number>>;

/** What one command charged, and the store that can amend it. */
export interface Receipt {
  store: Store;
  checks: Check[];
  cost: Cost | undefined;
  text: string;
  isSettled: boolean;
}

/**
 * What judged a rule: the limiter's `store`, the `local` one or the outage `policy` when Redis
 * failed, or middleware that found the identity `missing` or the `cost` invalid.
 */
export type Origin = "store" | "local" | "policy" | "missing" | "cost";

/** `allowed, remaining, retry_after_ms, reset_after_ms, limit`, where -1 is never. */
export type Fields = [number, number, number, number, number];

/** One rule's part in a decision. */
export class Verdict {
  readonly rule: Rule;
  readonly allowed: boolean;
  readonly remaining: number;
  /** Until the same hit is allowed. Null if it can never fit. */
  readonly retryAfterMs: number | null;
  /** Until nothing is in use. Null if that never happens. */
  readonly resetAfterMs: number | null;
  readonly limit: number;
  readonly origin: Origin;

  /** @internal */
  constructor(rule: Rule, fields: Fields, origin: Origin) {
    this.rule = rule;
    this.allowed = fields[0] === 1;
    this.remaining = fields[1];
    this.retryAfterMs = fields[2] < 0 ? null : fields[2];
    this.resetAfterMs = fields[3] < 0 ? null : fields[3];
    this.limit = fields[4];
    this.origin = origin;
  }
}

export const isDenial = (verdict: Verdict) => !verdict.allowed && !verdict.rule.spec.shadow;

const orNever = (ms: number | null) => ms ?? Number.MAX_VALUE;

/** The denial with the longest wait, or else the rule with the least room. */
export function tighter(first: Verdict, second: Verdict): Verdict {
  if (second.rule.spec.shadow) return first;
  const lead =
    +first.rule.spec.shadow ||
    +first.allowed - +second.allowed ||
    +(first.origin === "policy") - +(second.origin === "policy") ||
    (first.allowed
      ? first.remaining - second.remaining
      : orNever(second.retryAfterMs) - orNever(first.retryAfterMs)) ||
    orNever(second.resetAfterMs) - orNever(first.resetAfterMs);
  return lead > 0 ? second : first;
}

/** Whether a hit may go ahead. The figures are the tightest rule's. */
export class Decision {
  readonly allowed: boolean;
  readonly remaining: number;
  /** Until the same hit is allowed: 0 if it was, null if it can never fit. */
  readonly retryAfterMs: number | null;
  /** Until nothing is in use. Null if that never happens. */
  readonly resetAfterMs: number | null;
  readonly limit: number;
  readonly rule: Rule;
  /** Whether the outage policy stood in for Redis on an enforced rule, or on shadows alone. */
  readonly degraded: boolean;
  /** Each rule's own result, shadows included. */
  readonly verdicts: readonly Verdict[];
  readonly #receipts: Receipt[];
  readonly #tightest: Verdict;

  /** @internal */
  constructor(verdicts: Verdict[], receipts: Receipt[] = []) {
    const tightest = verdicts.reduce(tighter);
    this.allowed = !isDenial(tightest);
    this.remaining = tightest.remaining;
    this.retryAfterMs = this.allowed ? 0 : tightest.retryAfterMs;
    this.resetAfterMs = tightest.resetAfterMs;
    this.limit = tightest.limit;
    this.rule = tightest.rule;
    const counts = ({ rule }: Verdict) => !rule.spec.shadow || tightest.rule.spec.shadow;
    this.degraded = verdicts.some(
      (v) => counts(v) && (v.origin === "local" || v.origin === "policy"),
    );
    this.verdicts = verdicts;
    this.#receipts = receipts;
    this.#tightest = tightest;
  }

  /** @internal */
  get receipts(): Receipt[] {
    return this.#receipts;
  }

  /** @internal */
  get tightest(): Verdict {
    return this.#tightest;
  }
}
