import { RequestRecord } from "./core/record.js";
import { IS_DONE, Kind, pause, Runner } from "./core/runner.js";
import { type Arguments, errorOf, type Output } from "./core/wire.js";
import { type Cost, Decision } from "./decision.js";
import { type Who, writeIdentity } from "./identity.js";
import type { Server } from "./redis/connection.js";
import type { Logger } from "./redis/outage-log.js";
import { RedisStore } from "./redis/store.js";
import { Memory, readUrl } from "./redis/url.js";
import {
  type Moment,
  type OutagePolicy,
  type Rule,
  type Rules,
  toRules,
  type Value,
  writeValues,
} from "./rule.js";
import { allowOnly, asText, bad, count, requireFunctions } from "./settings.js";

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

type Limit = number | "unlimited";

export interface HitOptions {
  cost?: Cost;
  /** For the rules whose `limit` is a callback or, if none has one, for all. Or limits by name. */
  limit?: Limit | Readonly<Record<string, Limit>>;
  /** When this caller's quota starts afresh. Or such times by name. */
  periodEnd?: Moment | Readonly<Record<string, Moment>>;
  /** The scope of the rules that have none, such as `POST/login`. */
  scope?: string;
}

export interface WaitOptions extends HitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

type Pairs = readonly (readonly [Who, Rules])[] | ReadonlyMap<Who, Rules>;
/** One identity and its rules, or several such pairs, which pass or fail together. */
export type HitArguments<Options> =
  [who: Who, rules: Rules, options?: Options] | [pairs: Pairs, options?: Options];

export interface RuleUsage {
  rule: string;
  limit: number;
  used: number;
  resetAfterMs: number | null;
  banMs: number;
  /** Null for an override that lasts for ever. */
  overrideMs: number | null;
}

type Work<T> = (decision: Decision) => T | Promise<T>;
type MaybeDecision = Decision | null | undefined;
const LIMITER_OPTIONS = "prefix deadlineMs onError onDecision logger";
const HIT_OPTIONS = "cost limit periodEnd scope";

const LONGEST_MS = 366 * 86_400_000;

/** A call's arguments. Each rule has its identity at the same position. */
interface Hit {
  identities: Who[];
  rules: Rule[];
  values: Value[];
  options: WaitOptions;
}

export class Limiter {
  /** @internal */ readonly runner: Runner;
  readonly #onDecision?: (decision: Decision) => void;
  /** For each set of rules with slots, resolves when the last caller in line is done. */
  readonly #lines = new Map<string, Promise<unknown>>();

  /** `redis://`, `rediss://`, `redis+sentinel://`, `unix://` or `memory://`. */
  static fromUrl(url: string, options?: LimiterOptions): Limiter {
    return new Limiter(readUrl(String(url)) as Server, options);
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
    if (typeof prefix !== "string") bad("prefix", "text", prefix);
    requireFunctions({
      onDecision,
      "logger.warn": logger.warn ?? null,
      "logger.error": logger.error ?? null,
    });
    const ms = count("deadlineMs", deadlineMs, 1, 3_600_000);
    const isMemory = server === "memory" || server instanceof Memory;
    const store = isMemory ? undefined : new RedisStore(checkedServer(server), ms, logger);
    const { maxKeys } = server as Memory;
    this.runner = new Runner({ prefix, onError: asText(onError), maxKeys }, store, logger);
    this.#onDecision = onDecision;
  }

  /** Decides, and charges all the rules or none. */
  async hit(...args: HitArguments<HitOptions>): Promise<Decision> {
    return await this.#judge("hit", readHit(args, HIT_OPTIONS));
  }

  /** Decides without charging. */
  async peek(...args: HitArguments<HitOptions>): Promise<Decision> {
    return this.#judge("peek", readHit(args, HIT_OPTIONS));
  }

  /** Charges, even past the limit. */
  async charge(...args: HitArguments<HitOptions>): Promise<Decision> {
    return this.#judge("charge", readHit(args, HIT_OPTIONS));
  }

  /** Resolves when the hit has been charged and its turn has come. It waits an outage out. */
  async wait(...args: HitArguments<WaitOptions>): Promise<Decision> {
    const hit = readHit(args, `${HIT_OPTIONS} timeoutMs signal`);
    const { timeoutMs = Infinity } = hit.options;
    if (!(timeoutMs >= 0)) bad("timeoutMs", "0 or more", timeoutMs);
    if (!hit.rules.some((rule) => rule.isConcurrent)) return this.#judge("wait", hit, timeoutMs);

    // The module has no queue for slots, so this process's callers ask one at a time, in order.
    const id = [...hit.identities, ...hit.rules.map(({ text }) => text), hit.options.scope].join();
    const [before, giveUpAt] = [this.#lines.get(id), Date.now() + Number(timeoutMs)];
    const turn = (async () => {
      if (before) await pause(timeoutMs, hit.options, before);
      return this.#judge("wait", hit, Math.max(0, giveUpAt - Date.now()));
    })();
    const end = Promise.allSettled([before, turn]).then(() => {
      if (this.#lines.get(id) === end) this.#lines.delete(id);
    });
    this.#lines.set(id, end);
    return turn;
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
    decision.record.keepRenewing();
    try {
      return await work(decision);
    } finally {
      await this.release(decision);
    }
  }

  /**
   * Corrects an allowed hit, or its whole request, to its true cost, even past the limit. False if
   * it was not charged or has been settled, or if Redis failed and may or may not have done it.
   */
  async settle(decision: MaybeDecision, cost: Cost): Promise<boolean> {
    if (!decision?.allowed) return false;
    const values = valuesOf("cost", cost);
    return decision.record.amend("settle", (args) =>
      writeValues(args.number(decision.index), values),
    );
  }

  /** Gives an allowed hit back, and frees its slots. */
  async refund(decision: MaybeDecision): Promise<boolean> {
    return decision?.record.amend("refund") ?? false;
  }

  /** Starts the leases of a hit's slots again. False if one has lapsed. */
  async renew(decision: MaybeDecision): Promise<boolean> {
    return decision?.record.amend("renew") ?? false;
  }

  /** Frees a hit's slots. */
  async release(decision: MaybeDecision): Promise<boolean> {
    return !!decision?.record.holdsSlots && decision.record.amend("release");
  }

  /** The identity's ban, and each rule that has use, a ban or an override. */
  async usage(who: Who): Promise<{ banMs: number; rules: RuleUsage[] }> {
    const finish = (_: Kind, out: Output) => ({
      banMs: out.number(),
      rules: out.list(() => ({
        rule: out.text(),
        limit: out.number(),
        used: out.number(),
        resetAfterMs: out.maybeNumber(),
        banMs: out.number(),
        overrideMs: out.maybeNumber(),
      })),
    });
    return this.runner.run(this.#operation("usage", who).call("operate"), { finish });
  }

  /** Gives one rule another limit for this identity. A duration of 0 takes that back. */
  async override(
    who: Who,
    rule: string | Rule,
    limit: number,
    options: { durationMs: number; scope?: string },
  ): Promise<void> {
    allowOnly(options, "durationMs scope");
    const ms = options?.durationMs === Infinity ? null : durationOf(options);
    const rules = toRules(rule);
    if (rules.length !== 1) bad("an override's rule", "one rule", rule);
    const args = this.#operation("override", who, rules, options.scope);
    await this.runner.run(args.number(ms).text(asText(limit)).call("operate"), IS_DONE);
  }

  /** Makes every rule deny this identity. 0 lifts the ban. With `onlyLonger`, a longer one stays. */
  async ban(who: Who, options: { durationMs: number; onlyLonger?: boolean }): Promise<void> {
    allowOnly(options, "durationMs onlyLonger");
    const args = this.#operation("ban", who)
      .number(durationOf(options))
      .number(!!options.onlyLonger);
    await this.runner.run(args.call("operate"), IS_DONE);
  }

  /** Forgets the use, slots and bans of these rules, or of all. */
  async reset(who: Who, rules?: Rules, options: { scope?: string } = {}): Promise<void> {
    allowOnly(options, "scope");
    const some = rules === undefined ? [] : toRules(rules);
    if (rules !== undefined && !some.length) bad("rules", "at least one rule", rules);
    await this.runner.run(
      this.#operation("reset", who, some, options.scope).call("operate"),
      IS_DONE,
    );
  }

  /** Lets the calls in flight finish, and closes the connections. A later call opens them again. */
  close(): Promise<void> {
    return this.runner.close();
  }

  /** @internal */
  report(decision: Decision): void {
    if (!this.#onDecision) return;
    (async () => this.#onDecision?.(decision))().catch((error) =>
      this.runner.logger.error(`redis-rl: onDecision failed: ${error}`),
    );
  }

  #operation(name: string, who: Who, rules: readonly Rule[] = [], scope?: string): Arguments {
    const args = writeIdentity(this.runner.begin().text(name), who).text(scopeOf(scope));
    return args.list(rules, (rule) => rule.write(args));
  }

  #judge(name: string, { identities, rules, values, options }: Hit, timeoutMs = Infinity) {
    const { signal, scope } = options;
    signal?.throwIfAborted();
    const args = this.runner
      .begin()
      .text(name)
      .number(timeoutMs < Infinity ? timeoutMs : null);
    args.text(scopeOf(scope)).number(rules.length);
    rules.forEach((rule, i) => void rule.write(writeIdentity(args, identities[i] as Who)));
    const finish = (kind: Kind, out: Output) => {
      if (kind === Kind.Done) throw signal?.reason;
      const error = kind === Kind.GaveUp && errorOf(out.number(), out.text());
      const record = new RequestRecord();
      const decision = Decision.read(out, rules, record) as Decision;
      if (!error) record.read(out, this.runner);
      if (name === "hit" || name === "wait") this.report(decision);
      if (error) throw error;
      return decision;
    };
    return this.runner.run(writeValues(args, values).call("judge"), { finish, signal });
  }
}

function readHit(args: HitArguments<WaitOptions>, known: string): Hit {
  const isSeveral = Array.isArray(args[0]) || args[0] instanceof Map;
  const options = (args[isSeveral ? 1 : 2] ?? {}) as WaitOptions;
  if (typeof options !== "object" || Array.isArray(options)) bad("options", "an object", options);
  allowOnly(options, known);
  const { cost, limit, periodEnd } = options;
  const hit: Hit = { identities: [], rules: [], values: [], options };
  let isLimitTaken = false;
  for (const [who, rules] of (isSeveral ? args[0] : [args]) as Pairs) {
    for (const rule of toRules(rules)) {
      for (const [setting] of rule.callbacks) {
        const given = options[setting];
        if (isByName(given) ? !Object.hasOwn(given, rule.label) : given === undefined) {
          const needs = "is a callback, which needs a request: give its value";
          throw new TypeError(`the ${setting} of '${rule.label}' ${needs}`);
        }
        if (setting !== "limit" || isByName(limit)) continue;
        hit.values.push([setting, hit.rules.length, asText(limit)]);
        isLimitTaken = true;
      }
      hit.identities.push(who);
      hit.rules.push(rule);
    }
  }
  if (cost !== undefined) hit.values.push(...valuesOf("cost", cost));
  if (periodEnd !== undefined) hit.values.push(...valuesOf("periodEnd", periodEnd));
  if (limit !== undefined && !isLimitTaken) hit.values.push(...valuesOf("limit", limit));
  return hit;
}

const isByName = (given: unknown): given is object =>
  typeof given === "object" && given !== null && !(given instanceof Date);

function valuesOf(setting: string, given: unknown): Value[] {
  if (!isByName(given)) return [[setting, undefined, asText(given)]];
  return Object.entries(given).map(([name, value]) => [setting, name, asText(value)]);
}

const scopeOf = (scope?: string) =>
  scope === undefined || (typeof scope === "string" && scope)
    ? scope
    : bad("scope", "text that is not empty", scope);

const durationOf = (options: { durationMs: number }) =>
  count("durationMs", options?.durationMs, 0, LONGEST_MS);

/** ioredis ignores what it doesn't know, and would go to localhost or drop an outage policy. */
function checkedServer(server: Server): Server {
  const isForeign = (name: string) => name in server;
  if (typeof server !== "object" || ["sendCommand", "url", "socket"].some(isForeign)) {
    throw new TypeError("give a Limiter the options of ioredis, or use Limiter.fromUrl");
  }
  if (["redisOptions", "scaleReads"].some(isForeign)) {
    throw new TypeError(
      "the options of a Cluster don't name its nodes: give { cluster: nodes, ...options.redisOptions }",
    );
  }
  const misplaced = LIMITER_OPTIONS.split(" ").find(isForeign);
  if (misplaced) throw new TypeError(`${misplaced} belongs in the Limiter's second argument`);
  return server;
}
