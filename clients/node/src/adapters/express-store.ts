import type { Decision } from "../decision.js";
import { Identity, whoOfAny } from "../identity.js";
import { Limiter } from "../limiter.js";
import { Rule } from "../rule.js";
import { allowOnly } from "../settings.js";

/** express-rate-limit compares the count with its limit itself, so this rule only counts. */
const NO_LIMIT = 10 ** 12;
const REMEMBERED_HITS = 10_000;

/** A `keyGenerator` may return anything, such as an absent header or a body's long text. */
function who(key: unknown): Identity {
  const value = whoOfAny(key);
  return value instanceof Identity ? value : new Identity("id", value);
}

/** For each window, how many stores have a function as their limit. */
const functionLimits = new Map<number, number>();

/** Functions can't be compared, so their stores are told apart by the order they are made in. */
function nextName(windowMs: number): string {
  const number = (functionLimits.get(windowMs) ?? 0) + 1;
  functionLimits.set(windowMs, number);
  return number === 1 ? "by-request" : `by-request-${number}`;
}

/** A store for express-rate-limit. As in its own, a window begins with a caller's first hit. */
export class RateLimitStore {
  /** The rule's name. Stores with the same name and window share their counts. */
  #name: string;
  readonly #limiter: Limiter;
  #windowMs = 60_000;
  /** The latest hits by identity, for `decrement`. The older half is dropped when the newer is full. */
  #hits = [new Map<string, Decision[]>(), new Map<string, Decision[]>()] as const;
  #count = 0;
  #last?: { endMs: number; rule: Rule };

  constructor(options: { limiter: Limiter; prefix?: string }) {
    allowOnly(options, "limiter prefix");
    if (!(options.limiter instanceof Limiter)) throw new TypeError("limiter must be a Limiter");
    this.#limiter = options.limiter;
    this.#name = options.prefix ?? "";
  }

  init({ windowMs, limit }: { windowMs: number; limit: unknown }): void {
    this.#windowMs = windowMs;
    this.#name ||= `express-rate-limit:${typeof limit === "function" ? nextName(windowMs) : limit}`;
    this.#rule();
  }

  /** express-rate-limit warns if a request meets two stores with one prefix. */
  get prefix(): string {
    return `${this.#name}:${this.#windowMs}:`;
  }

  async get(key: string): Promise<{ totalHits: number; resetTime: Date } | undefined> {
    const count = counted(await this.#limiter.peek(who(key), this.#rule(), { cost: 0 }), 0);
    return count.totalHits ? count : undefined;
  }

  async increment(key: string): Promise<{ totalHits: number; resetTime: Date }> {
    const identity = who(key);
    const decision = await this.#limiter.hit(identity, this.#rule());
    if (++this.#count % REMEMBERED_HITS === 0) this.#hits = [new Map(), this.#hits[0]];
    const [newer] = this.#hits;
    if (!newer.get(identity.text)?.push(decision)) newer.set(identity.text, [decision]);
    return counted(decision, 1);
  }

  async decrement(key: string): Promise<void> {
    const { text } = who(key);
    await this.#limiter.refund(this.#hits[0].get(text)?.pop() ?? this.#hits[1].get(text)?.pop());
  }

  resetKey(key: string): Promise<void> {
    return this.#limiter.reset(who(key), this.#rule());
  }

  /** A running period keeps its end. Rounding a new one's lets many hits send the same policy. */
  #rule(): Rule {
    const stepMs = Math.ceil(Math.min(this.#windowMs / 100, 1000));
    const endMs = Math.floor(Date.now() / stepMs) * stepMs + this.#windowMs;
    if (this.#last?.endMs !== endMs) {
      const options = { name: this.#name, periodEnd: new Date(endMs) };
      this.#last = { endMs, rule: new Rule(`${NO_LIMIT}/${this.#windowMs}ms quota`, options) };
    }
    return this.#last.rule;
  }
}

function counted({ limit, remaining, resetAfterMs }: Decision, least: number) {
  const totalHits = Math.max(limit - remaining, least);
  return { totalHits, resetTime: new Date(Date.now() + (resetAfterMs ?? 0)) };
}
