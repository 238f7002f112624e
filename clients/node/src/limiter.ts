import {
  amendSlots,
  checkedCost,
  findRepeat,
  hold,
  isSlot,
  policyOf,
  refund,
  settle,
} from "./commands.js";
import type { Check, Cost, Decision } from "./decision.js";
import { Identity, type IdentityValue } from "./identity.js";
import { Judge } from "./judge.js";
import { MAX_RULES } from "./rules/policy.js";
import {
  type OutagePolicy,
  outagePolicy,
  type Rule,
  type Rules,
  toRules,
  withOption,
} from "./rules/rule.js";
import { MAX_DURATION } from "./rules/units.js";
import { allowOnly, bad, count, requireFunctions } from "./settings.js";
import { type Server, serverOfUrl } from "./stores/connection.js";
import { MemoryStore } from "./stores/memory/store.js";
import { RedisStore } from "./stores/redis.js";
import type { Logger } from "./stores/store.js";
import { Waiting } from "./waiting.js";

export interface LimiterOptions {
  /** Starts every key. The default is `rl:`. */
  prefix?: string;
  /** How long Redis may be silent. The default is 250. */
  deadlineMs?: number;
  /** What decides when Redis fails. The default is `local`: this process limits by itself. */
  onError?: OutagePolicy;
  /** Called with the decision of every hit. */
  onDecision?: (decision: Decision) => void;
  /** The default is `console`. */
  logger?: Logger;
}

export interface HitOptions {
  cost?: Cost;
  /** The limit for the rules whose `limit` is a callback. */
  limit?: number;
  /** The scope of the rules that have none, such as `POST/login`. */
  scope?: string;
}

export interface WaitOptions extends HitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

export type Who = Identity | IdentityValue;
type Pairs = readonly (readonly [Who, Rules])[] | ReadonlyMap<Who, Rules>;
/** One identity and its rules, or several such pairs, which pass or fail together. */
export type HitArguments<Options> =
  [who: Who, rules: Rules, options?: Options] | [pairs: Pairs, options?: Options];

export interface RuleUsage {
  rule: string;
  limit: number;
  used: number;
  resetAfterMs: number;
  banMs: number;
  overrideMs: number;
}

type Work<T> = (decision: Decision) => T | Promise<T>;
type MaybeDecision = Decision | null | undefined;
const LIMITER_OPTIONS = "prefix deadlineMs onError onDecision logger";
const HIT_OPTIONS = "cost limit scope";

export class Limiter {
  /** @internal */ readonly logger: Logger;
  /** @internal */ readonly judge: Judge;
  readonly #prefix: string;
  readonly #waiting: Waiting;
  readonly #onDecision?: (decision: Decision) => void;

  /** `redis://`, `rediss://`, `unix://` or `memory://`. Any node stands for its cluster. */
  static fromUrl(url: string, options?: LimiterOptions): Limiter {
    const text = String(url).trim();
    const scheme = /^(rediss?|unix|memory):\/\//i.exec(text)?.[0].toLowerCase();
    // The error doesn't quote the URL, which may hold a password.
    if (!scheme)
      throw new RangeError("the URL must begin with redis://, rediss://, unix:// or memory://");
    return new Limiter(
      scheme === "memory://" ? "memory" : serverOfUrl(scheme + text.slice(scheme.length)),
      options,
    );
  }

  constructor(server: Server | "memory", options: LimiterOptions = {}) {
    allowOnly(options, LIMITER_OPTIONS);
    const {
      prefix = "rl:",
      deadlineMs = 250,
      onError = "local",
      onDecision,
      logger = console,
    } = options;
    if (typeof prefix !== "string" || /[{}]/.test(prefix))
      bad("prefix", "text without braces", prefix);
    if (server !== "memory") requireServer(server);
    requireFunctions({
      onDecision,
      "logger.warn": logger.warn ?? null,
      "logger.error": logger.error ?? null,
    });
    const policy = outagePolicy(onError);
    const ms = count("deadlineMs", deadlineMs, 1, 3_600_000);
    this.logger = logger;
    const store = server === "memory" ? new MemoryStore() : new RedisStore(server, ms, logger);
    this.judge = new Judge(store, policy);
    this.#prefix = prefix;
    this.#waiting = new Waiting(this.judge, (denial) => this.report(denial));
    this.#onDecision = onDecision;
  }

  /** Decides, and charges all the rules or none. */
  async hit(...args: HitArguments<HitOptions>): Promise<Decision> {
    const { checks, cost } = this.#read(args, HIT_OPTIONS);
    return this.report(await this.judge.decide(checks, { cost }));
  }

  /** Decides without charging. */
  async peek(...args: HitArguments<HitOptions>): Promise<Decision> {
    const { checks, cost } = this.#read(args, HIT_OPTIONS);
    return this.judge.decide(checks, { cost, mode: ["PEEK"] });
  }

  /** Charges, even past the limit. */
  async charge(...args: HitArguments<HitOptions>): Promise<Decision> {
    const { checks, cost } = this.#read(args, HIT_OPTIONS);
    return this.judge.decide(checks, { cost, mode: ["FORCE"] });
  }

  /** Resolves when the hit has been charged and its turn has come. It waits an outage out. */
  async wait(...args: HitArguments<WaitOptions>): Promise<Decision> {
    const { checks, cost, options } = this.#read(args, `${HIT_OPTIONS} timeoutMs signal`);
    const { timeoutMs = Infinity, signal } = options;
    if (!(timeoutMs >= 0)) bad("timeoutMs", "0 or more", timeoutMs);
    const giveUpAt = Date.now() + Math.floor(timeoutMs);
    return this.report(await this.#waiting.wait(checks, { cost, giveUpAt, signal }));
  }

  /** Waits as `wait` does, runs `work` while it renews the hit's slots, and then frees them. */
  acquire<T>(who: Who, rules: Rules, work: Work<T>): Promise<T>;
  acquire<T>(who: Who, rules: Rules, options: WaitOptions, work: Work<T>): Promise<T>;
  acquire<T>(pairs: Pairs, work: Work<T>): Promise<T>;
  acquire<T>(pairs: Pairs, options: WaitOptions, work: Work<T>): Promise<T>;
  async acquire<T>(...args: unknown[]): Promise<T> {
    const work = args.pop() as Work<T>;
    requireFunctions({ "the last argument of acquire": work ?? null });
    const decision = await this.wait(...(args as HitArguments<WaitOptions>));
    const release = hold(decision);
    try {
      return await work(decision);
    } finally {
      await release?.();
    }
  }

  /**
   * Corrects an allowed hit to its true cost, even past the limit. False if it was not charged,
   * has been settled, or Redis failed. A settlement that certainly wasn't sent can be tried again.
   */
  async settle(decision: MaybeDecision, cost: Cost): Promise<boolean> {
    if (!decision?.receipts.length) return false;
    const checks = decision.receipts.flatMap((receipt) => receipt.checks);
    const trueCost = checkedCost(checks, cost);
    const given = decision.receipts[0]?.cost;
    const named = new Map<unknown, number>(Object.entries(given ?? {}));
    const charged = checks
      .filter((check) => !isSlot(check))
      .map(({ spec }) => named.get(spec.name) ?? spec.cost);
    if (typeof trueCost === "number" && typeof given !== "number" && new Set(charged).size > 1) {
      bad("the true cost of rules that were charged differently", "given by name", cost);
    }
    return settle(decision, trueCost);
  }

  /** Gives an allowed hit back, and frees its slots. */
  async refund(decision: MaybeDecision): Promise<boolean> {
    return decision ? refund(decision) : false;
  }

  /** Starts the leases of a hit's slots again. False if one has lapsed. */
  async renew(decision: MaybeDecision): Promise<boolean> {
    return decision ? amendSlots(decision, "RENEW") : false;
  }

  /** Frees a hit's slots. */
  async release(decision: MaybeDecision): Promise<boolean> {
    return decision ? amendSlots(decision, "RELEASE") : false;
  }

  /** The identity's ban, and each rule that has use, a ban or an override. */
  async usage(who: Who): Promise<{ banMs: number; rules: RuleUsage[] }> {
    type Row = [string, number, number, number, number, number];
    const [banMs, rows] = (await this.#operate("RL.USAGE", who)) as [number, Row[]];
    const rules = rows.map(([rule, limit, used, resetAfterMs, banMs, overrideMs]) => {
      return { rule, limit, used, resetAfterMs, banMs, overrideMs };
    });
    return { banMs, rules };
  }

  /** Gives one rule another limit for this identity. A duration of 0 takes that back. */
  async override(
    who: Who,
    rule: string | Rule,
    limit: number,
    options: { durationMs: number; scope?: string },
  ): Promise<void> {
    const policy = this.#policy(who, rule, options, "durationMs scope");
    await this.#operate("RL.OVERRIDE", who, policy, `${count("limit", limit)}`, seconds(options));
  }

  /** Makes every rule deny this identity. A duration of 0 lifts the ban. */
  async ban(who: Who, options: { durationMs: number }): Promise<void> {
    await this.#operate("RL.BAN", who, seconds(options));
  }

  /** Forgets the use, slots and bans of these rules, or of all. */
  async reset(who: Who, rules?: Rules, options: { scope?: string } = {}): Promise<void> {
    const policy = rules === undefined ? [] : [this.#policy(who, rules, options, "scope")];
    await this.judge.local.send("RL.RESET", [this.keyOf(who), ...policy]);
    await this.#operate("RL.RESET", who, ...policy);
  }

  /** Lets the calls in flight finish, and closes the connections. A later call opens them again. */
  close(): Promise<void> {
    return this.judge.store.close();
  }

  /** @internal */
  keyOf(who: Who): string {
    return `${this.#prefix}{${(who instanceof Identity ? who : new Identity("id", who)).text}}`;
  }

  /** @internal */
  report(decision: Decision): Decision {
    const log = (error: unknown) => this.logger.error(`redis-rl: onDecision failed: ${error}`);
    if (this.#onDecision) (async () => this.#onDecision?.(decision))().catch(log);
    return decision;
  }

  #operate(command: string, who: Who, ...args: string[]) {
    return this.judge.store.send(command, [this.keyOf(who), ...args]);
  }

  #policy(who: Who, rules: Rules, options: { scope?: string }, known: string): string {
    allowOnly(options, known);
    return policyOf(this.#checks(who, rules, options?.scope));
  }

  #checks(who: Who, rules: Rules, scope?: string): Check[] {
    const key = this.keyOf(who);
    return toRules(rules).map((rule) => {
      const keepsScope = scope === undefined || rule.spec.scope !== undefined;
      return { key, rule, spec: keepsScope ? rule.spec : withOption(rule.spec, "scope", scope) };
    });
  }

  #read(args: HitArguments<WaitOptions>, known: string) {
    const isSeveral = Array.isArray(args[0]) || args[0] instanceof Map;
    const pairs = (isSeveral ? [...(args[0] as Iterable<unknown>)] : [args]) as [Who, Rules][];
    const options = (args[isSeveral ? 1 : 2] ?? {}) as WaitOptions;
    if (typeof options !== "object" || Array.isArray(options)) bad("options", "an object", options);
    allowOnly(options, known);
    const checks = pairs.flatMap(([who, rules]) => this.#checks(who, rules, options.scope));
    count("the number of rules", checks.length, 1, MAX_RULES);
    const cost = options.cost === undefined ? undefined : checkedCost(checks, options.cost);
    const repeat = findRepeat(checks);
    if (repeat) throw new RangeError(`the rule '${repeat.spec.text}' is given twice`);
    let takesLimit = false;
    for (const check of checks) {
      const { rule, spec } = check;
      const hasCost =
        typeof cost === "object" ? Object.hasOwn(cost, spec.name ?? "") : cost !== undefined;
      for (const [option] of rule.callbacks) {
        if (option === "limit" && options.limit !== undefined) {
          check.spec = withOption(spec, option, options.limit);
          takesLimit = true;
        } else if (option !== "cost" || !hasCost) {
          throw new TypeError(
            `the ${option} of '${rule.label}' is a callback, which needs a request: give its value`,
          );
        }
      }
    }
    if (options.limit !== undefined && !takesLimit) {
      throw new RangeError(
        "limit stands in for a rule's callback. Without one, write 'limit n' in the rule",
      );
    }
    return { checks, cost, options };
  }
}

/** ioredis ignores what it doesn't know, and would go to localhost or drop an outage policy. */
function requireServer(server: Server): void {
  const isForeign = (name: string) => name in server;
  if (typeof server !== "object" || ["sendCommand", "url", "socket"].some(isForeign)) {
    throw new TypeError("give a Limiter the options of ioredis, or use Limiter.fromUrl");
  }
  const misplaced = LIMITER_OPTIONS.split(" ").find(isForeign);
  if (misplaced) throw new TypeError(`${misplaced} belongs in the Limiter's second argument`);
}

function seconds(options: { durationMs: number }): string {
  return String(count("durationMs", options?.durationMs, 0, MAX_DURATION) / 1000);
}
