import { Kind } from "../core/runner.js";
import { handles, type Output } from "../core/wire.js";
import { Decision } from "../decision.js";
import { writeIdentity } from "../identity.js";
import { Limiter } from "../limiter.js";
import { type Rule, type Rules, toRules, writeValues } from "../rule.js";
import { allowOnly, asText, bad, requireFunctions } from "../settings.js";
import { byIp, type Callback, type Key, toSource, userOf } from "../sources.js";
import { Callbacks, type Chosen } from "./callbacks.js";
import { type Exchange, PREFLIGHT_HEADERS } from "./exchange.js";

export interface GuardOptions<R> {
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
  /** The networks whose address header is believed, besides loopback and Unix sockets. */
  trustedProxies?: string | readonly string[];
  /** Instead: how many proxies every request passes. */
  trustedHops?: number;
  /** The header that those proxies write. The default is `X-Forwarded-For`. */
  addressHeader?: string;
  /** IPv6 clients share a quota by network. The default length is 56. */
  ipv6Prefix?: number;
}

/** The response to a refused request. `Retry-After` and the rate-limit headers are added. */
export interface Refusal {
  status: number;
  /** Sent as JSON, unless it is bytes. */
  body: unknown;
  headers?: Record<string, string>;
}

export interface RenderedRefusal {
  status: number;
  body: Uint8Array;
  headers: Record<string, string>;
}

/** A guard with callbacks first visits the request, and runs them only if the core asks. */
type Stage = "visit" | "skip" | "charge";

const NOTHING_CHOSEN: Chosen = { identities: [], values: [] };
const CORE_OPTIONS =
  "group allow exempt methods headers trustedProxies trustedHops addressHeader ipv6Prefix";

/** Applies rules to requests. Every adapter is a thin shell around one. */
export class Guard<R> {
  readonly hasSlots: boolean;
  readonly countsHops: boolean;
  readonly #handle: number;
  readonly #rules: readonly Rule<R>[];
  readonly #callbacks: Callbacks<R>;
  readonly #hasCallbacks: boolean;
  readonly #readsPath: boolean;
  readonly #headerNames: string[];
  readonly #logged = new Set<string>();

  /** `findUser` is where `byUser` looks in this framework. */
  constructor(
    private readonly options: GuardOptions<R>,
    findUser: (request: R) => unknown = userOf,
  ) {
    allowOnly(options, `limiter rules key skip refundIf refusal ${CORE_OPTIONS}`);
    const { limiter, rules: policy, key = byIp, skip, refundIf, refusal, ...others } = options;
    if (!(limiter instanceof Limiter)) throw new TypeError("limiter must be a Limiter");
    requireFunctions({ skip, refundIf, refusal });
    const rules = toRules(policy);
    if (!rules.length) bad("rules", "at least one rule", policy);
    if (others.group === "") bad("group", "text that is not empty", "");
    const callbacks = new Callbacks(rules, toSource(key), findUser, this.logOnce.bind(this));
    this.#rules = rules;
    this.#callbacks = callbacks;
    this.#hasCallbacks = !!skip || callbacks.given.length > 0 || callbacks.hasValues;
    this.hasSlots = rules.some((rule) => rule.isConcurrent);
    this.countsHops = Number(options.trustedHops) > 0;

    const pairs = Object.entries(others).flatMap(pairsOf);
    const args = limiter.runner.begin().number(rules.length);
    for (const [i, source] of callbacks.sources.entries()) {
      rules[i]?.write(args);
      args.text(source.kind).number(source.read && callbacks.given.indexOf(source));
    }
    const out = args.pairs(pairs).call("newGuard");
    this.#readsPath = out.flag();
    this.#headerNames = out.list(() => out.text());
    this.#handle = out.number();
    handles.register(this, ["dropGuard", this.#handle]);
    // This reads the ban list before the first request comes.
    limiter.runner.doChores();
  }

  /** The response to send if the request is refused. A guard on a route gives its `template`. */
  async admit(
    exchange: Exchange,
    request: R,
    template?: string,
  ): Promise<RenderedRefusal | undefined> {
    const { limiter, skip, refusal: ownRefusal } = this.options;
    const { runner } = limiter;
    const { record } = exchange;
    const route = template?.replace(/:(\w+)/g, "{$1}");
    let out = this.#call(exchange, route, this.#hasCallbacks ? "visit" : "charge", NOTHING_CHOSEN);
    let kind = runner.kindOf(out);
    if (kind === Kind.Ask) {
      exchange.address = out.latin1();
      // A caller in an `allow` network is only checked for bans.
      const isAllowed = out.flag();
      const isSkipped = skip && (await skip(request, exchange));
      const chosen = isSkipped
        ? NOTHING_CHOSEN
        : await this.#callbacks.choose(exchange, request, isAllowed);
      out = this.#call(exchange, route, isSkipped ? "skip" : "charge", chosen);
      kind = runner.kindOf(out);
    }
    const finish = (_: Kind, last: Output) => this.#finish(exchange, last);
    const refusal = await runner.run(out, { record, finish }, kind);
    if (!refusal) return undefined;
    if (record.length > 1) await record.amend("takeBack");
    if (!ownRefusal) return refusal;
    const { status, body, headers = {} } = await ownRefusal(exchange.decision as Decision, request);
    for (const [name, value] of Object.entries(headers))
      refusal.headers[name.toLowerCase()] = value;
    const bytes = body instanceof Uint8Array ? body : Buffer.from(JSON.stringify(body ?? null));
    return { status, body: bytes, headers: refusal.headers };
  }

  /** A message whose wording depends on the request needs a fixed `topic`. */
  logOnce(level: "warn" | "error", message: string, topic = message): void {
    if (!this.#logged.has(topic)) this.options.limiter.runner.logger[level](`redis-rl: ${message}`);
    this.#logged.add(topic);
  }

  #call(exchange: Exchange, route: string | undefined, stage: Stage, chosen: Chosen): Output {
    const { record, peer } = exchange;
    // Read afresh, since middleware such as method-override may change it between two guards.
    const { method } = exchange.request;
    const names =
      method === "OPTIONS" ? [...this.#headerNames, ...PREFLIGHT_HEADERS] : this.#headerNames;
    const args = this.options.limiter.runner.begin().number(this.#handle);
    args.text(record.bytes, "latin1").text(method).text(route);
    args.text(this.#readsPath ? exchange.rawPath : null);
    args.number(this.#readsPath && exchange.hasOddHost).text(peer === undefined ? "" : peer);
    for (const name of names) {
      const lines = exchange.lines(name);
      if (lines) for (const line of lines) args.text(name).text(line, "latin1");
    }
    args.text(null).text(stage).number(chosen.identities.length);
    chosen.identities.forEach((who, i) => {
      if (who === undefined) args.text(null).text(null);
      else writeIdentity(args, who, this.#callbacks.given[i]?.kind);
    });
    return writeValues(args, chosen.values).call("admit");
  }

  #finish(exchange: Exchange, out: Output): RenderedRefusal | undefined {
    const { limiter, refundIf } = this.options;
    const { record } = exchange;
    const decision = Decision.read(out, this.#rules, record);
    const isNews = out.flag();
    exchange.readHeaders(out);
    const refusal = decision?.allowed === false ? readRefusal(out) : undefined;
    record.read(out, limiter.runner);
    if (!decision) return undefined;
    exchange.decision = decision;
    if (isNews) limiter.report(decision);
    if (refusal) return refusal;
    record.keepRenewing();
    if (!refundIf) return undefined;
    exchange.onStatus(async (status) => {
      try {
        if (await refundIf(status)) return decision.index;
      } catch (error) {
        this.logOnce("error", `refundIf failed: ${error}`, "refundIf");
      }
    });
  }
}

/** The core takes a list as one pair for each entry. */
function pairsOf([name, value]: [string, unknown]): [string, string][] {
  const entries = value === undefined ? [] : [value].flat().map(asText);
  if (name === "methods" && value !== undefined) return [[name, entries.join()]];
  // Routers match the path before decoding it, so an exemption must too.
  const encoded = (path: string) => path.trim().replace(/[^!-~]+/g, encodeURI);
  return (name === "exempt" ? entries.map(encoded).filter(Boolean) : entries).map((it) => [
    name,
    it,
  ]);
}

function readRefusal(out: Output): RenderedRefusal {
  const headers: Record<string, string> = { "content-type": "application/json" };
  const [status, retryAfter] = [out.number(), out.maybeNumber()];
  if (retryAfter !== null) headers["retry-after"] = String(retryAfter);
  return { status, headers, body: Buffer.from(out.latin1(), "latin1") };
}
