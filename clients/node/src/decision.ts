import type { RequestRecord } from "./core/record.js";
import type { Output } from "./core/wire.js";
import { type Rule, toRules } from "./rule.js";

/** One cost for every rate, or costs by the rules' names. */
export type Cost = number | Readonly<Record<string, number>>;

/**
 * What judged a rule: the limiter's `store`, the `local` one or the outage `policy` when Redis
 * failed, or a guard that found the identity `missing`, the `cost` invalid or the address `listed`
 * as banned. Nothing did if it is `unlimited`, or was `skipped` after another rule's denial.
 */
export type Origin =
  ("store" | "local" | "policy") | ("missing" | "cost" | "listed") | ("unlimited" | "skipped");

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
  constructor(out: Output, rules: readonly Rule[]) {
    this.rule = rules[out.maybeNumber() ?? -1] ?? BANNED;
    this.allowed = out.flag();
    this.remaining = out.number();
    this.retryAfterMs = out.maybeNumber();
    this.resetAfterMs = out.maybeNumber();
    this.limit = out.number();
    this.origin = out.latin1() as Origin;
  }
}

/** The rule that refuses an address on the ban list. */
const BANNED = toRules("banned=0/second")[0] as Rule;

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
  readonly #record: RequestRecord;
  readonly #index: number;

  /** @internal Nothing if no rule applied. */
  static read(out: Output, rules: readonly Rule[], record: RequestRecord): Decision | undefined {
    const verdicts = out.list(() => new Verdict(out, rules));
    return verdicts.length ? new Decision(out, verdicts, record) : undefined;
  }

  private constructor(out: Output, verdicts: Verdict[], record: RequestRecord) {
    const tightest = verdicts[out.number()] as Verdict;
    this.allowed = out.flag();
    this.remaining = tightest.remaining;
    this.retryAfterMs = out.maybeNumber();
    this.resetAfterMs = tightest.resetAfterMs;
    this.limit = tightest.limit;
    this.rule = tightest.rule;
    this.degraded = out.flag();
    this.verdicts = verdicts;
    this.#record = record;
    this.#index = record.length;
  }

  /** @internal */
  get record(): RequestRecord {
    return this.#record;
  }

  /** @internal Its place in the record. */
  get index(): number {
    return this.#index;
  }
}
