import { type Who, whoOfAny } from "../identity.js";
import type { Rule, Value } from "../rule.js";
import { asText } from "../settings.js";
import { BY_USER, type KeySource, userId } from "../sources.js";
import type { Exchange } from "./exchange.js";

/** The identities and settings that a request's callbacks have given. */
export interface Chosen {
  identities: (Who | undefined)[];
  values: Value[];
}

const LATE_USER =
  "the user was set after the limiter ran, so byUser saw no user. Authenticate first";
const OBJECT_KEY = "a key was an object. All such requests share one quota";

/** Asks the application for the identities, limits and costs of a guard's rules. */
export class Callbacks<R> {
  /** Where each rule finds its identity. */
  readonly sources: KeySource<R>[];
  /** The sources that a callback reads, each once. */
  readonly given: KeySource<R>[];
  readonly hasValues: boolean;

  constructor(
    private readonly rules: readonly Rule<R>[],
    key: KeySource<R>,
    private readonly findUser: (request: R) => unknown,
    private readonly logOnce: (level: "warn" | "error", message: string) => void,
  ) {
    const all = rules.map((rule) => rule.key ?? key);
    this.sources = all.map(
      (it) => all.find(({ kind, read }) => kind === it.kind && read === it.read) ?? it,
    );
    this.given = [...new Set(this.sources)].filter(({ read }) => read);
    this.hasValues = rules.some((rule) => rule.callbacks.length);
  }

  async choose(exchange: Exchange, request: R, onlyIdentities: boolean): Promise<Chosen> {
    const chosen: Chosen = { identities: [], values: [] };
    for (const source of this.given) {
      let value =
        source === BY_USER ? userId(this.findUser(request)) : source.read?.(request, exchange);
      if (typeof value === "object") value = await value;
      const isMissing = value == null || value === "";
      chosen.identities.push(
        isMissing ? undefined : whoOfAny(value, () => this.logOnce("error", OBJECT_KEY)),
      );
      if (isMissing && source === BY_USER) {
        exchange.onStatus(() => void (this.findUser(request) && this.logOnce("error", LATE_USER)));
      }
    }
    if (onlyIdentities || !this.hasValues) return chosen;
    for (const [position, { callbacks, needsIdentity }] of this.rules.entries()) {
      if (needsIdentity && this.#lacksIdentity(position, exchange, chosen)) continue;
      for (const [setting, callback] of callbacks) {
        let value: unknown;
        try {
          value = await callback(request, exchange);
        } catch (error) {
          // Such as `request.body.items.length` for a body without items: the caller's fault.
          const kind = [TypeError, RangeError, SyntaxError].find((kind) => error instanceof kind);
          if (setting !== "cost" || !kind) throw error;
          this.logOnce("warn", `a cost callback failed, which is a 400: ${kind.name}`);
          value = Number.NaN;
        }
        if (value != null) chosen.values.push([setting, position, asText(value)]);
        if (setting === "limit" && value === "unlimited") break;
      }
    }
    return chosen;
  }

  #lacksIdentity(position: number, exchange: Exchange, { identities }: Chosen): boolean {
    const source = this.sources[position] as KeySource<R>;
    if (source.read) return identities[this.given.indexOf(source)] === undefined;
    const [, header] = source.kind.split(/^header\./);
    return !!header && !exchange.firstHeader(header);
  }
}
