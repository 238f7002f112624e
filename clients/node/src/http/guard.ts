import { cached } from "../cache.js";
import { findRepeat, hold, isSlot, refund, settle, shareCount } from "../commands.js";
import { type Check, Decision, Verdict } from "../decision.js";
import { Identity, identityOfAny } from "../identity.js";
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
import { type AddressOptions, clientFinder, networks } from "./address.js";
import type { Exchange, HttpRequest } from "./exchange.js";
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
const LATE_USER =
  "request.user was set after the limiter ran, so byUser saw no user. Authenticate first";
const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];

/** A route's scope, such as `GET/users/{id}`, from a template such as `/users/:id`. */
export function routeScope(method: string, template: string | undefined): string {
  if (template === undefined) return "unmatched";
  const verb = method.toUpperCase().replace(/^HEAD$/, "GET");
  return (METHODS.includes(verb) ? verb : "OTHER") + template.replace(/:(\w+)/g, "{$1}");
}

interface Sourced<R> {
  rule: Rule<R>;
  source: KeySource<R>;
  /** Whether its identity is that of the rule before it, and need not be read again. */
  sharesKey: boolean;
}

/** Applies rules to requests. Every adapter is a thin shell around one. */
export class Guard<R extends HttpRequest> {
  readonly #options: GuardOptions<R>;
  readonly #rules: Sourced<R>[];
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
    this.#rules = rules.map((rule, i) => {
      const before = rules[i - 1];
      const sharesKey = before?.missing === rule.missing && before.key === rule.key;
      return { rule, source: rule.key ?? source, sharesKey };
    });
    this.#specsIn = cached((scope) =>
      rules.map(({ spec }) =>
        scope && spec.scope === undefined ? withOption(spec, "scope", scope) : spec,
      ),
    );
    if (group !== undefined) this.#specsIn(group || bad("group", "text that is not empty", group));
    this.#findClient = clientFinder(options, (topic, text) => this.logOnce("warn", text, topic));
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
    const checks: Check[] = [];
    let decision: Decision | undefined;
    let key: string | undefined;
    for (const [i, spec] of this.#specsIn(group ?? route).entries()) {
      const { rule, source, sharesKey } = this.#rules[i] as Sourced<R>;
      if (!sharesKey) {
        const identity =
          source === BY_IP
            ? exchange.client.identity
            : await this.#identify(exchange, rule, source);
        key = identity && limiter.keyOf(identity);
      }
      const chosen = key && rule.callbacks.length ? await this.#choose(exchange, rule, spec) : spec;
      if (key && typeof chosen === "object") {
        checks.push({ key, rule, spec: chosen });
      } else if (!spec.shadow && (key ? chosen === "cost" : rule.missing === "deny")) {
        const verdict = new Verdict(rule, [0, 0, -1, -1, spec.limit], key ? "cost" : "missing");
        decision = new Decision([verdict]);
        break;
      }
    }
    const { location } = limiter.judge.store;
    if (!decision) {
      const due = stillDue(checks, exchange.chargedAt(location));
      if (!due.length) return undefined;
      decision = await limiter.judge.decide(due, {});
    }
    limiter.report(decision);
    exchange.decision = decision;
    exchange.show(decision, this.#style);
    if (!decision.allowed) {
      await Promise.all(exchange.hits.splice(0).map((hit) => refund(hit.decision)));
      return render(await refusal(decision, request), decision);
    }
    exchange.hits.push({ decision, location, checks });
    const release = hold(decision);
    if (release) exchange.onEnd.push(release);
    if (refundIf) {
      exchange.onStatus.push(async (status) => {
        try {
          if (await refundIf(status)) await settle(decision, 0);
        } catch (error) {
          this.logOnce("error", `refundIf failed: ${error}`, "refundIf");
        }
      });
    }
    return undefined;
  }

  /** The rule with the settings that its callbacks choose, or else why it has none. */
  async #choose(
    exchange: Exchange<R>,
    rule: Rule<R>,
    given: Spec,
  ): Promise<Spec | "unlimited" | "cost"> {
    let spec = given;
    for (const [option, callback] of rule.callbacks) {
      let value: unknown;
      try {
        value = await callback(exchange.request, exchange);
      } catch (error) {
        // Such as `request.body.items.length` for a body without items: the caller's fault.
        const kind = [TypeError, RangeError, SyntaxError].find((kind) => error instanceof kind);
        if (option !== "cost" || !kind) throw error;
        this.logOnce("warn", `a cost callback failed, which is a 400: ${kind.name}`);
        return "cost";
      }
      if (value == null) continue;
      if (option === "limit" && value === "unlimited") return value;
      if (option === "cost" && asCount(value) === undefined) return "cost";
      spec = withOption(spec, option, value);
    }
    return spec;
  }

  async #identify(exchange: Exchange<R>, { missing }: Rule<R>, source: KeySource<R>) {
    const value = await source.read(exchange.request, exchange);
    if (value != null && value !== "") {
      return identityOfAny(value, source.kind, () =>
        this.logOnce("error", "a key was an object. All such requests share one quota"),
      );
    }
    if (source === BY_USER) {
      exchange.onStatus.push(() => {
        if (userOf(exchange.request)) this.logOnce("error", LATE_USER);
      });
    }
    if (missing === "skip" || missing === "deny") return undefined;
    return new Identity(`no-${source.kind}`, missing === "shared" ? "" : exchange.address);
  }

  /** A message whose wording depends on the request needs a fixed `topic`. */
  logOnce(level: "warn" | "error", message: string, topic = message): void {
    if (!this.#logged.has(topic)) this.#options.limiter.logger[level](`redis-rl: ${message}`);
    this.#logged.add(topic);
  }
}

/** A count that one request meets twice is charged once, at its higher cost and lower limit. */
function stillDue(checks: Check[], paid: Check[]): Check[] {
  if (!paid.length && !findRepeat(checks)) return checks;
  return checks.flatMap((check) => {
    const isSame = (other: Check) => shareCount(check, other);
    const [twins, earlier] = [checks.filter(isSame), paid.filter(isSame)];
    const strictest = twins.reduce((a, b) => (b.spec.limit < a.spec.limit ? b : a));
    if (check !== strictest || (earlier.length && isSlot(check))) return [];
    const costOf = (some: Check[]) => Math.max(0, ...some.map(({ spec }) => spec.cost));
    const cost = Math.max(0, costOf(twins) - costOf(earlier));
    if (!cost && earlier.some(({ spec }) => spec.limit <= check.spec.limit)) return [];
    return cost === check.spec.cost
      ? check
      : { ...check, spec: withOption(check.spec, "cost", cost) };
  });
}

function exemptions<R extends HttpRequest>({ allow, exempt = [], methods }: GuardOptions<R>) {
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
    (paths.some((path) =>
      path.endsWith("*")
        ? exchange.rawPath.startsWith(path.slice(0, -1)) && !/[/\\]\.\./.test(exchange.path)
        : exchange.rawPath === path,
    ) &&
      !exchange.hasOddHost);
}
