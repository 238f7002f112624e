import { cached } from "../cache.js";
import { sha256 } from "../identity.js";
import { allowOnly, bad, choice, count, requireFunctions } from "../settings.js";
import {
  type Algorithm,
  MAX_NAME,
  MAX_RULES,
  MAX_SCOPE,
  parsePolicy,
  type Spec,
} from "./policy.js";
import { type Callback, type Key, type KeySource, toSource } from "./sources.js";
import { MAX_DURATION } from "./units.js";

export type OutagePolicy = "local" | "allow" | "deny";
export type Missing = "address" | "shared" | "skip" | "deny";
/** A date, or Unix seconds. */
export type Moment = Date | number;

// biome-ignore lint/suspicious/noExplicitAny: a rule may be written before its framework is known
export type AnyRequest = any;
/** A policy's text, a rule, or a list of either. */
export type Rules<R = AnyRequest> = string | Rule<R> | readonly (string | Rule<R>)[];

export interface RuleOptions<R> {
  name?: string;
  algorithm?: Exclude<Algorithm, "concurrent">;
  /** Whose quota a request uses. By default the middleware's `key`, or else the client address. */
  key?: Key<R>;
  /** For a request without that identity. The default limits it by its address. */
  missing?: Missing;
  limit?: Callback<R, number | "unlimited" | null | undefined>;
  cost?: number | Callback<R, unknown>;
  burst?: number;
  banMs?: number;
  leaseMs?: number;
  zone?: string;
  periodEnd?: Moment | Callback<R, Moment | null | undefined>;
  scope?: string;
  shadow?: boolean;
  onError?: OutagePolicy;
}

export const outagePolicy = (value: unknown) =>
  choice("onError", value, ["local", "allow", "deny"]);

/** One rule of a policy, with the options that its text can't hold. */
export class Rule<R = AnyRequest> {
  /** The rule as a policy writes it. */
  readonly text: string;
  /** Its name, or else its rate. */
  readonly label: string;
  /** @internal */ readonly spec: Spec;
  /** @internal */ readonly key?: KeySource<R>;
  /** @internal */ readonly missing: Missing;
  /** @internal */ readonly onError?: OutagePolicy;
  /** @internal */ readonly callbacks: [keyof typeof WORDS, Callback<R, unknown>][] = [];

  constructor(text: string, options: RuleOptions<R> = {}) {
    allowOnly(options, `name algorithm key missing shadow onError ${Object.keys(WORDS).join(" ")}`);
    requireFunctions({ limit: options.limit });
    const { name, algorithm, key, missing = "address", shadow = false, onError } = options;
    if (typeof text !== "string" || parsePolicy(text).length > 1) {
      bad("a Rule's text", "one rule, such as '100/minute'", text);
    }
    const words = [(parsePolicy(text)[0] as Spec).text];
    if (name != null) words.unshift(`${fitted(name, MAX_NAME)}=`);
    if (algorithm) words.push(choice("algorithm", algorithm, ["log", "slide", "bucket", "quota"]));
    if (choice("shadow", shadow, ["true", "false"]) === "true") words.push("shadow");
    for (const option of Object.keys(WORDS) as (keyof typeof WORDS)[]) {
      const value = options[option];
      if (typeof value === "function") this.callbacks.push([option, value]);
      else if (value != null) words.push(WORDS[option](value as never));
    }
    this.spec = parsePolicy(words.join(" "))[0] as Spec;
    // A callback whose setting doesn't apply to the rule fails here, and not in a request.
    for (const [option] of this.callbacks)
      withOption(this.spec, option, option === "limit" ? this.spec.limit : 1);
    this.text = this.spec.text;
    this.label = this.spec.name ?? this.spec.rate;
    this.key = key === undefined ? undefined : toSource(key);
    this.missing = choice("missing", missing, ["address", "shared", "skip", "deny"]);
    this.onError = onError === undefined ? undefined : outagePolicy(onError);
  }
}

/** How a policy writes each option. */
const WORDS = {
  limit: (limit: unknown) => `limit ${count("limit", limit)}`,
  cost: (cost: unknown) => `cost ${count("cost", cost)}`,
  burst: (burst: unknown) => `burst ${count("burst", burst, 1)}`,
  banMs: (ms: unknown) => `ban ${count("banMs", ms, 1)}ms`,
  leaseMs: (ms: unknown) => `lease ${count("leaseMs", ms, 1)}ms`,
  zone: (zone: string) =>
    `in ${/^\s*[\w/+:-]+\s*$/.test(zone) ? zone : bad("zone", "a zone", zone)}`,
  scope: (scope: string) => `on ${fitted(scope, MAX_SCOPE)}`,
  periodEnd(end: Moment) {
    const ms = end instanceof Date ? end.getTime() : Math.round(end * 1000);
    if (ms >= 0 && ms <= Date.now() + MAX_DURATION) return `until ${ms / 1000}`;
    return bad("periodEnd", "a Date or Unix seconds, at most 366 days ahead", end);
  },
};

/** The rule with one setting added or replaced. */
export function withOption(spec: Spec, option: keyof typeof WORDS, value: unknown): Spec {
  const setting = WORDS[option](value as never);
  const word = setting.slice(0, setting.indexOf(" ") + 1);
  const others = spec.settings.filter((other) => !other.toLowerCase().startsWith(word));
  const name = spec.name === undefined ? "" : `${spec.name}=`;
  return parsePolicy([name + spec.rate, ...others, setting].join(" "))[0] as Spec;
}

/** A name or scope as it is, or else a stand-in that the policy's grammar can hold. */
export function fitted(text: string, maxBytes: number): string {
  if (typeof text !== "string" || !text) bad("a name or scope", "text that is not empty", text);
  const bytes = Buffer.from(text);
  if (bytes.length <= maxBytes && !/[\p{White_Space};,=]/u.test(text)) return bytes.toString();
  const plain = bytes.toString("latin1", 0, maxBytes - 17).replace(/[^!-~]|[;,=]/g, "_");
  return `${plain}#${sha256(bytes).slice(0, 16)}`;
}

const rulesOfText = cached((text) => parsePolicy(text).map((spec) => new Rule(spec.text)));

export function toRules<R>(given: Rules<R>): Rule<R>[] {
  if (typeof given === "string") return rulesOfText(given);
  if (given instanceof Rule) return [given];
  if (!Array.isArray(given)) bad("rules", "text such as '100/minute', a Rule or a list", given);
  const rules = given.flatMap((item) => toRules<R>(item));
  count("the number of rules", rules.length, 1, MAX_RULES);
  return rules;
}
