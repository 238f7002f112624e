import { Arguments } from "./core/wire.js";
import { allowOnly, asText, bad, count, requireFunctions } from "./settings.js";
import { type Callback, type Key, type KeySource, toSource } from "./sources.js";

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
  algorithm?: "log" | "slide" | "bucket" | "quota";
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

/** What a hit or a callback gives: a setting, its rule's position or name or neither, and text. */
export type Value = [setting: string, target: number | string | undefined, text: string];

const OPTIONS =
  "name algorithm key missing limit cost periodEnd burst banMs leaseMs zone scope shadow onError";
const CALLBACKS = ["limit", "cost", "periodEnd"] as const;

/** One rule of a policy, with the options that its text can't hold. */
export class Rule<R = AnyRequest> {
  /** The rule as a policy writes it. */
  readonly text: string;
  /** Its name, or else its rate. */
  readonly label: string;
  /** @internal */ readonly key?: KeySource<R>;
  /** @internal */ readonly callbacks: [(typeof CALLBACKS)[number], Callback<R, unknown>][] = [];
  /** @internal */ readonly isConcurrent: boolean;
  /** @internal Whether a request without its identity is never charged. */
  readonly needsIdentity: boolean;
  readonly #source: string;

  constructor(text: string, options: RuleOptions<R> = {}) {
    allowOnly(options, OPTIONS);
    requireFunctions({ limit: options.limit });
    if (typeof text !== "string") bad("a Rule's text", "one rule, such as '100/minute'", text);
    const { key, ...settings } = options;
    this.key = key === undefined ? undefined : toSource(key);
    for (const name of CALLBACKS) {
      const callback = settings[name];
      if (typeof callback !== "function") continue;
      this.callbacks.push([name, callback]);
      settings[name] = undefined;
    }
    const pairs = Object.entries(settings)
      .filter(([, value]) => value != null)
      .map(([name, value]): [string, string] =>
        name.endsWith("Ms")
          ? [name.slice(0, -2), `${count(name, value, 1)}ms`]
          : [name, asText(value)],
      );
    const args = new Arguments().number(Date.now());
    args.list(this.callbacks, ([name]) => args.text(name));
    const out = args.text(text).pairs(pairs).call("newRule");
    this.#source = out.latin1();
    this.text = out.text();
    this.label = out.text();
    this.isConcurrent = out.flag();
    this.needsIdentity = out.flag();
  }

  /** @internal */
  write(args: Arguments): Arguments {
    return args.text(this.#source, "latin1");
  }
}

/** @internal */
export function writeValues(args: Arguments, values: readonly Value[]): Arguments {
  return args.list(values, ([setting, target, text]) => {
    const isName = typeof target === "string";
    args
      .text(setting)
      .number(isName ? null : target)
      .text(isName ? target : null)
      .text(text);
  });
}

/** The rules of the latest policies. */
const known = new Map<string, readonly Rule[]>();

export function toRules<R>(given: Rules<R>): readonly Rule<R>[] {
  if (given instanceof Rule) return [given];
  if (Array.isArray(given)) return given.flatMap((item) => toRules<R>(item));
  if (typeof given !== "string") bad("rules", "text such as '100/minute', a Rule or a list", given);
  let rules = known.get(given);
  if (!rules) {
    const out = new Arguments().text(given).call("splitPolicy");
    rules = out.list(() => out.text()).map((text) => new Rule(text));
    if (known.size >= 4096) known.clear();
    known.set(given, rules);
  }
  return rules;
}
