// The grammar of docs/policies.md, as the module reads it.

import { parseZone, type Zone } from "./calendar.js";
import { asciiLower, DAY, fail, MAX_DURATION, timesUnit, type Window } from "./units.js";

export const MAX_RULES = 32;
export const MAX_NAME = 64;
export const MAX_SCOPE = 256;
export const MAX_POLICY = 16 * 1024;
export const MAX_SLOTS = 65_536;

export type Algorithm = "log" | "slide" | "bucket" | "quota" | "concurrent";

/** One parsed rule. */
export interface Spec {
  /** The whole rule, its rate and each of its settings as written, with single spaces. */
  text: string;
  rate: string;
  settings: string[];
  /** Equal for rules that share a count. */
  id: string;
  name?: string;
  algorithm: Algorithm;
  /** The limit in the rate, and the one that the rule asks for, which `limit n` may change. */
  rateLimit: number;
  limit: number;
  /** 0 for a concurrent rule. */
  windowMs: number;
  /** 0 unless it is a quota in months or years. */
  months: number;
  cost: number;
  burst?: number;
  banMs?: number;
  leaseMs: number;
  zone?: Zone;
  untilMs?: number;
  scope?: string;
  shadow: boolean;
}

const trimmed = (text: string) => text.replace(/^ | $/g, "");
const badRule = (text: string, cause: string) =>
  fail(`bad rule ${JSON.stringify(text.slice(0, 120))}: ${cause}`);

export function parsePolicy(given: string): Spec[] {
  if (Buffer.byteLength(given) > MAX_POLICY) fail("a policy may have at most 16 KiB");
  const policy = given.replace(/\p{White_Space}+/gu, " ");
  const ambiguous = policy.split(";").find((text) => /\d,\d/.test(text));
  if (ambiguous) {
    badRule(
      trimmed(ambiguous),
      "a comma between digits is ambiguous: write 1000 or 0.5, and ';' between rules",
    );
  }
  const specs: Spec[] = [];
  for (const text of policy.split(/[;,]/).map(trimmed).filter(Boolean)) {
    if (specs.length === MAX_RULES) fail(`a call may have at most ${MAX_RULES} rules`);
    try {
      const spec = parseRule(text);
      if (specs.some(({ id }) => id === spec.id)) {
        fail("the policy has this rule twice; drop one, or give them different names");
      }
      specs.push(spec);
    } catch (error) {
      badRule(text, (error as Error).message);
    }
  }
  return specs.length ? specs : fail("the policy is empty: write a rule such as 100/minute");
}

/** Hands out a rule's text piece by piece. */
class Reader {
  constructor(public rest: string) {}

  /** Takes what `pattern` matches next, after any space. */
  take(pattern: RegExp): string {
    const text = trimmed(this.rest);
    const taken = pattern.exec(text)?.[0] ?? "";
    this.rest = text.slice(taken.length);
    return taken;
  }

  decimal = () => this.take(/^[\d.]*/);
  word = () => this.take(/^[^ ]*/);

  /** What has been taken since `rest` was `before`. */
  since = (before: string) => trimmed(before.slice(0, before.length - this.rest.length));
}

const SHAPE = "write a whole limit and a window, as in 100/minute or 5/10s, or 5 concurrent";

function readLimit(reader: Reader): number {
  // Only ".0" may follow the limit: "1.000" is a thousand in much of the world.
  const digits = reader.decimal().replace(/\.0$/, "") || fail(SHAPE);
  if (digits.includes("."))
    fail("the limit must be a whole number without separators: write 0.5/s as 1/2s");
  return Number.isSafeInteger(+digits) ? +digits : fail("the limit must be at most 2^53 - 1");
}

/** Undefined for a concurrent rule. */
function readWindow(reader: Reader): Window | undefined {
  if (reader.take(/^(\/|per)/i)) return timesUnit(reader.decimal() || "1", reader.word());
  if (reader.take(/^r\//i)) fail("leave out the r: write 5r/s as 5/s");
  return asciiLower(reader.word()) === "concurrent" ? undefined : fail(SHAPE);
}

function readDuration(reader: Reader): number {
  const count = reader.decimal();
  if (!count || !reader.rest) fail("a duration is a count and a unit, such as 15m or 90s");
  return timesUnit(count, reader.word()).ms;
}

const real = (text: string) =>
  text.length <= 128 && /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text) ? +text : Number.NaN;

function readCount(reader: Reader, name: string): number {
  const text = reader.word();
  const count = real(text);
  // A double drops the fraction of 9007199254740990.5, so the text's own digits are counted.
  const digits = text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "").length;
  const isWhole = Number.isSafeInteger(count) && digits <= (count && String(count).length);
  return isWhole && count >= 0
    ? Math.abs(count)
    : fail(`${name} must be a whole number from 0 to 2^53 - 1`);
}

function readTime(reader: Reader): number {
  const seconds = real(reader.word());
  if (seconds >= 1e11) fail("until must be Unix seconds below 1e11; this looks like milliseconds");
  return seconds >= 0
    ? Math.floor(seconds * 1000 + 0.5)
    : fail("until must be Unix seconds, from 0 to below 1e11");
}

function readScope(reader: Reader): string {
  const scope = reader.word();
  const fits = scope && Buffer.byteLength(scope) <= MAX_SCOPE;
  return fits ? scope : fail("on takes a scope of 1 to 256 bytes, as in: on POST/login");
}

const SETTINGS = {
  burst: readCount,
  cost: readCount,
  limit: readCount,
  ban: readDuration,
  lease: readDuration,
  in: (reader: Reader) => parseZone(reader.word()),
  until: readTime,
  on: readScope,
  shadow: () => true,
};

type Settings = { [Word in keyof typeof SETTINGS]?: ReturnType<(typeof SETTINGS)[Word]> } & {
  algorithm?: Algorithm;
};

function readSetting(reader: Reader, settings: Settings): void {
  const typed = reader.word();
  const word = asciiLower(typed);
  const isAlgorithm = ["log", "slide", "bucket", "quota"].includes(word);
  if (!isAlgorithm && !Object.hasOwn(SETTINGS, word)) {
    const known =
      "log, slide, bucket, quota, burst, cost, limit, ban, lease, in, until, on or shadow";
    fail(`unknown setting '${typed.slice(0, 32)}'; use ${known}, and ';' between rules`);
  }
  const name = isAlgorithm ? "algorithm" : word;
  const value = isAlgorithm ? word : SETTINGS[word as keyof typeof SETTINGS](reader, word);
  if (name in settings) fail(`${isAlgorithm ? "the algorithm" : word} is given twice`);
  Object.assign(settings, { [name]: value });
}

function checkedAlgorithm(settings: Settings, rateLimit: number, window?: Window): Algorithm {
  const refuse = (word: keyof Settings, cause: string) => word in settings && fail(cause);
  const { burst, limit = rateLimit } = settings;
  if (settings.shadow) refuse("ban", "a shadow never denies, so it takes no ban");
  if (!window) refuse("algorithm", "a concurrent rule takes no algorithm");
  const algorithm = window
    ? (settings.algorithm ?? (burst === undefined ? "log" : "bucket"))
    : "concurrent";
  if (algorithm !== "bucket") refuse("burst", "burst applies only to a bucket");
  if (algorithm !== "quota") {
    refuse("in", "in applies only to a quota; add quota");
    refuse("until", "until applies only to a quota; add quota");
  }
  if (!window) {
    refuse("cost", "a concurrent rule takes no cost: a hit holds one slot");
    if (Math.max(limit, rateLimit) > MAX_SLOTS) fail("a concurrent rule has at most 65536 slots");
    return algorithm;
  }
  refuse("lease", "lease applies only to a concurrent rule");
  if (window.ms % DAY) refuse("in", "in needs a window of whole days, weeks or months");
  if (burst === 0) fail("burst must be at least 1");
  if (burst && limit && BigInt(burst) * BigInt(window.ms) > BigInt(limit) * BigInt(MAX_DURATION)) {
    fail("burst is too large: the bucket must fill within 366 days");
  }
  return algorithm;
}

function parseRule(text: string): Spec {
  const [, name, body = ""] = /^(?:([^ =]+) ?=)?([^=]*)$/.exec(text) ?? [];
  if (text.includes("=") && !(name && Buffer.byteLength(name) <= MAX_NAME)) {
    fail("'=' may only follow a name of 1 to 64 bytes without spaces, as in api=100/minute");
  }
  const reader = new Reader(body);
  const rateLimit = readLimit(reader);
  const window = readWindow(reader);
  const rate = reader.since(body);
  const [settings, written]: [Settings, string[]] = [{}, []];
  for (let before = reader.rest; before; before = reader.rest) {
    readSetting(reader, settings);
    written.push(reader.since(before));
  }
  const algorithm = checkedAlgorithm(settings, rateLimit, window);
  const { limit = rateLimit, cost = 1, lease = 60_000, on: scope, shadow = false } = settings;
  const windowMs = window?.ms ?? 0;
  const months = algorithm === "quota" ? (window?.months ?? 0) : 0;
  const zone = settings.in ?? undefined;
  const span = months ? `${months}mo` : windowMs;
  const id = [
    algorithm,
    span,
    zone?.name.toLowerCase(),
    scope,
    shadow,
    name ? `=${name}` : rateLimit,
  ].join();
  const { burst, ban: banMs, until: untilMs } = settings;
  return {
    text,
    rate,
    settings: written,
    id,
    name,
    algorithm,
    rateLimit,
    limit,
    windowMs,
    months,
    cost,
    burst,
    banMs,
    leaseMs: lease,
    zone,
    untilMs,
    scope,
    shadow,
  };
}
