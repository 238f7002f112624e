import { cached } from "../cache.js";
import { hold, refund, settle } from "../commands.js";
import { type Check, Decision, Verdict } from "../decision.js";
import { Identity, type IdentityValue, toIdentity } from "../identity.js";
import { isWithin } from "../ip.js";
import { Limiter } from "../limiter.js";
import type { Spec } from "../rules/policy.js";
import { type Rule, type Rules, toRules, withOption } from "../rules/rule.js";
import {
  BY_IP,
  BY_USER,
  type Callback,
  type Key,
  type KeySource,
  toSource,
  userOf,
} from "../rules/sources.js";
import { allowOnly, asCount, bad, choice, list, requireFunctions } from "../settings.js";
import { type AddressOptions, type Client, clientFinder, networks } from "./address.js";
import type { Exchange } from "./exchange.js";
import {
  type HeaderStyle,
  jsonRefusal,
  type Refusal,
  type RenderedRefusal,
  render,
} from "./response.js";

export interface GuardOptions<R> extends AddressOptions {
  limiter: Limiter;
  rules: Rules<R>;
  /** The identity for those rules that name none. The default is the client address. */
  key?: Key<R>;
  /** Routes with the same group share a count. */
  group?: string;
  /** Networks that are never limited. */
  allow?: string | readonly string[];
  /** Paths that are never limited: `/health`, or a prefix such as `/static/*`. */
  exempt?: string | readonly string[];
  /** Only these are limited. GET brings HEAD. */
  methods?: string | readonly string[];
  skip?: Callback<R, boolean>;
  /** Gives the hit back if the response has such a status. */
  refundIf?: (status: number) => boolean;
  /** `X-RateLimit-*` (the default), none, or `RateLimit` and `RateLimit-Policy`. */
  headers?: boolean | "ietf";
  refusal?: (decision: Decision, request: R) => Refusal | Promise<Refusal>;
}

const ADDRESS_OPTIONS = ["trustedProxies", "trustedHops", "addressHeader", "ipv6Prefix"] as const;
const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/** A route's scope, such as `GET/users/{id}`, from a template such as `/users/:id`. */
export function routeScope(method: string, template: string | undefined): string {
  if (template === undefined) return "unmatched";
  const verb = method.toUpperCase().replace(/^HEAD$/, "GET");
  return (METHODS.includes(verb) ? verb : "OTHER") + template.replace(/:(\w+)/g, "{$1}");
}

/** Applies rules to requests. Every adapter is a thin shell around one. */
export class Guard<R> {
  readonly #options: GuardOptions<R>;
  readonly #rules: { rule: Rule<R>; source: KeySource<R> }[];
  readonly #specsIn: (scope: string) => Spec[];
  readonly #findClient: ReturnType<typeof clientFinder>;
  readonly #hasAddressOptions: boolean;
  readonly #isExempt: (exchange: Exchange<R>) => boolean;
  readonly #style: HeaderStyle;
  readonly #logged = new Set<string>();

  constructor(options: GuardOptions<R>) {
    allowOnly(
      options,
      `limiter rules key group allow exempt methods skip refundIf headers refusal ${ADDRESS_OPTIONS.join(" ")}`,
    );
    const { limiter, key = BY_IP, headers = true, group, skip, refundIf, refusal } = options;
    if (!(limiter instanceof Limiter)) throw new TypeError("limiter must be a Limiter");
    requireFunctions({ skip, refundIf, refusal });
    const source = toSource(key);
    const rules = toRules(options.rules);
    this.#options = options;
    this.#rules = rules.map((rule) => ({ rule, source: rule.key ?? source }));
    this.#specsIn = cached((scope) =>
      rules.map(({ spec }) =>
        scope && spec.scope === undefined ? withOption(spec, "scope", scope) : spec,
      ),
    );
    if (group !== undefined) this.#specsIn(group || bad("group", "text that is not empty", group));
    this.#findClient = clientFinder(options, (topic, text) => this.#logOnce("warn", topic, text));
    this.#hasAddressOptions = ADDRESS_OPTIONS.some((name) => options[name] !== undefined);
    this.#isExempt = exemptions(options);
    this.#style = choice("headers", headers, ["true", "false", "ietf"]);
  }

  /** The response to send if the request is refused. `route` is the scope of a guard on a route. */
  async admit(exchange: Exchange<R>, route = ""): Promise<RenderedRefusal | undefined> {
    const { limiter, skip, group, refundIf, refusal = jsonRefusal } = this.#options;
    const { request } = exchange;
    if (this.#hasAddressOptions || !exchange.client) {
      exchange.client = this.#findClient(exchange.peer, (name) => exchange.header(name));
    }
    if (this.#isExempt(exchange) || (skip && (await skip(request, exchange)))) return undefined;
    const checks = await this.#checks(exchange, this.#specsIn(group ?? route));
    if (Array.isArray(checks) && !checks.length) return undefined;
    const decision = limiter.report(
      Array.isArray(checks) ? await limiter.judge.decide(checks, {}) : checks,
    );
    exchange.decision = decision;
    exchange.show(decision, this.#style);
    if (!decision.allowed) {
      await Promise.all(exchange.decisions.splice(0).map(refund));
      return render(await refusal(decision, request), decision);
    }
    exchange.decisions.push(decision);
    const release = hold(decision);
    if (release) exchange.onEnd.push(release);
    if (refundIf) {
      exchange.onStatus.push(async (status) => {
        try {
          if (await refundIf(status)) await settle(decision, 0);
        } catch (error) {
          this.#logOnce("error", "refundIf", `refundIf failed: ${error}`);
        }
      });
    }
    return undefined;
  }

  /** What to ask the store, or else a refusal that needs no store. */
  async #checks(exchange: Exchange<R>, specs: Spec[]): Promise<Check[] | Decision> {
    const { limiter } = this.#options;
    const checks: Check[] = [];
    const charged = exchange.decisions.flatMap(({ receipts }) => receipts.flatMap((r) => r.checks));
    nextRule: for (const [i, { rule, source }] of this.#rules.entries()) {
      let spec = specs[i] as Spec;
      const refuse = (cause: "missing" | "cost") =>
        new Decision([new Verdict(rule, [0, 0, -1, -1, spec.limit], cause)]);
      const identity =
        source === BY_IP
          ? (exchange.client as Client).identity
          : await this.#identify(exchange, rule, source);
      if (!identity) {
        if (rule.missing === "skip" || spec.shadow) continue;
        return refuse("missing");
      }
      const key = limiter.keyOf(identity);
      const isSame = (other: Check) => other.key === key && other.spec.id === spec.id;
      if (checks.some(isSame) || charged.some(isSame)) continue;
      for (const [option, callback] of rule.callbacks) {
        const value = await callback(exchange.request, exchange);
        if (value == null) continue;
        if (option === "limit" && value === "unlimited") continue nextRule;
        if (option === "cost" && asCount(value) === undefined) {
          if (spec.shadow) continue nextRule;
          return refuse("cost");
        }
        spec = withOption(spec, option, value);
      }
      checks.push({ key, rule, spec });
    }
    return checks;
  }

  async #identify(exchange: Exchange<R>, { missing }: Rule<R>, source: KeySource<R>) {
    const value = await source.read(exchange.request, exchange);
    if (value instanceof Identity) return value;
    if (value != null && value !== "") return toIdentity(this.#usable(value), source.kind);
    if (source === BY_USER) {
      exchange.onStatus.push(() => {
        if (!userOf(exchange.request)) return;
        this.#logOnce(
          "error",
          "user",
          "request.user was set after the limiter ran, so byUser saw no user. Authenticate first",
        );
      });
    }
    if (missing === "skip" || missing === "deny") return undefined;
    return new Identity(`no-${source.kind}`, missing === "shared" ? "" : exchange.address);
  }

  /** A key often comes from a parsed body or query, where the caller can put any JSON value. */
  #usable(value: NonNullable<unknown>): IdentityValue {
    if (value instanceof Uint8Array) return value;
    try {
      if (String(value) !== "[object Object]") return String(value);
    } catch {}
    this.#logOnce("error", "object", "a key was an object. All such requests share one quota");
    return "object";
  }

  #logOnce(level: "warn" | "error", topic: string, message: string): void {
    if (!this.#logged.has(topic)) this.#options.limiter.logger[level](`redis-rl: ${message}`);
    this.#logged.add(topic);
  }
}

function exemptions<R>({ allow, exempt = [], methods }: GuardOptions<R>) {
  const allowed = networks("allow", allow);
  const limited = list(methods).map((method) => method.toUpperCase());
  if (
    methods !== undefined &&
    !(limited.length && limited.every((method) => /^[A-Z-]+$/.test(method)))
  ) {
    bad("methods", "a list such as ['POST']", methods);
  }
  if (limited.includes("GET")) limited.push("HEAD");
  // Routers match the path before decoding it, so an exemption must too.
  const paths = list([exempt].flat()).map((path) =>
    /^\/[^*]*\*?$/.test(path)
      ? path.replace(/[^!-~]+/g, encodeURI)
      : bad("an exempt path", "like /health or /static/*", path),
  );
  return (exchange: Exchange<R>) =>
    exchange.isPreflight ||
    (limited.length > 0 && !limited.includes(exchange.method)) ||
    isWithin(exchange.client?.ip, allowed) ||
    paths.some((path) =>
      path.endsWith("*")
        ? exchange.rawPath.startsWith(path.slice(0, -1)) && !/[/\\]\.\./.test(exchange.path)
        : exchange.rawPath === path,
    );
}
