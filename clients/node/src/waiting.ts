import { byKey, isSlot, refund } from "./commands.js";
import type { Check, Cost, Decision } from "./decision.js";
import { LimiterError, NeverFitsError, WaitTimeoutError } from "./errors.js";
import type { Judge } from "./judge.js";

const MAX_BOOKING_MS = 60_000;
const OUTAGE_PAUSE_MS = 250;
const FIRST_SLOT_PAUSE_MS = 5;
const LAST_SLOT_PAUSE_MS = 100;
const MAX_SLOT_HINT_MS = 1000;
const MAX_TIMER_MS = 2 ** 31 - 1;

export interface Wait {
  cost?: Cost;
  /** As `Date.now()` counts. */
  giveUpAt: number;
  signal?: AbortSignal;
}

/** The calls that wait until a hit is allowed. */
export class Waiting {
  /** For each set of rules with slots, resolves when the last caller in line is done. */
  readonly #lines = new Map<string, Promise<unknown>>();

  /** `onGivingUp` gets the denial that ends a wait. */
  constructor(
    private readonly judge: Judge,
    private readonly onGivingUp: (denial: Decision) => void,
  ) {}

  async wait(checks: Check[], wait: Wait): Promise<Decision> {
    const decision = await (checks.some(isSlot)
      ? this.#inLine(checks, wait)
      : this.#book(checks, wait));
    try {
      await pause(decision.tightest.retryAfterMs ?? 0, wait.signal);
    } catch (error) {
      await refund(decision);
      throw error;
    }
    return decision;
  }

  /** The module has no queue for slots, so this process's callers ask one at a time, in order. */
  #inLine(checks: Check[], wait: Wait): Promise<Decision> {
    const id = checks.map(({ key, spec }) => `${key} ${spec.id}`).join(";");
    const before = this.#lines.get(id);
    const turn = (async () => {
      if (before) await pause(wait.giveUpAt - Date.now(), wait.signal, before);
      return this.#book(checks, wait);
    })();
    const end = Promise.allSettled([before, turn]).then(() => {
      if (this.#lines.get(id) === end) this.#lines.delete(id);
    });
    this.#lines.set(id, end);
    return turn;
  }

  async #book(checks: Check[], { cost, giveUpAt, signal }: Wait): Promise<Decision> {
    const aheadMs = byKey(checks).length === 1 ? MAX_BOOKING_MS : 0;
    const leftMs = () => Math.max(0, giveUpAt - Date.now());
    for (let slotMs = FIRST_SLOT_PAUSE_MS; ; slotMs = Math.min(2 * slotMs, LAST_SLOT_PAUSE_MS)) {
      signal?.throwIfAborted();
      const mode = aheadMs ? ["WAIT", String(Math.min(leftMs(), aheadMs) / 1000)] : [];
      let pauseMs = OUTAGE_PAUSE_MS;
      let denial: Decision | undefined;
      let certainMs = 0;
      try {
        const decision = await this.judge.decide(checks, { cost, mode, needsStore: true });
        if (decision.allowed) return decision;
        denial = decision;
        // A slot may be freed at any time, so its wait is only a hint. A longer one is a ban's.
        for (const { allowed, rule, retryAfterMs } of decision.verdicts) {
          const ms = allowed || rule.spec.shadow ? 0 : (retryAfterMs ?? 0);
          const isHint = rule.spec.algorithm === "concurrent" && ms <= MAX_SLOT_HINT_MS;
          if (!isHint) certainMs = Math.max(certainMs, ms);
        }
        pauseMs = (certainMs > aheadMs ? certainMs - aheadMs : certainMs) || slotMs;
      } catch (error) {
        if (!(error instanceof LimiterError)) throw error;
      }
      if (denial?.retryAfterMs === null || !leftMs() || certainMs > leftMs()) {
        if (denial) this.onGivingUp(denial);
        const obstacle = denial?.rule.label ?? "Redis";
        if (denial?.retryAfterMs === null)
          throw new NeverFitsError(`the hit can never fit ${obstacle}`);
        throw new WaitTimeoutError(`the wait for ${obstacle} is longer than the time-out`);
      }
      await pause(Math.min(pauseMs, leftMs()), signal);
    }
  }
}

/** Sleeps, but only until `early` resolves. Throws the signal's reason if it aborts. */
async function pause(ms: number, signal?: AbortSignal, early?: Promise<unknown>): Promise<void> {
  if (ms > 0 && !signal?.aborted) {
    await new Promise<void>((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", wake);
        resolve();
      };
      const timer = setTimeout(wake, Math.min(ms, MAX_TIMER_MS));
      signal?.addEventListener("abort", wake);
      early?.then(wake);
    });
  }
  signal?.throwIfAborted();
}
