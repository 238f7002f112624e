// A token bucket. Use is counted in drops, a window's milliseconds of them to a token, so that the
// bucket regains exactly `limit` drops a millisecond and nothing is rounded.

import { fail, MAX_DURATION } from "../../rules/units.js";
import {
  checkUse,
  dividedUp,
  type Meter,
  NEVER,
  type Part,
  product,
  type Reading,
  type Use,
} from "./meter.js";

interface Level extends Use {
  drops: bigint;
  /** All the drops that were charged, and given back, since the bucket was last idle. */
  charged: bigint;
  given: bigint;
}

const positive = (drops: bigint) => (drops > 0n ? drops : 0n);
const least = (a: bigint, b: bigint) => (a < b ? a : b);

export class Bucket implements Meter {
  readonly used: number;
  readonly room: number;
  readonly isIdle: boolean;
  /** The use as it is at this instant. */
  readonly level: Level;
  readonly #capacity: bigint;

  constructor(
    use: Use | undefined,
    private readonly at: Reading,
  ) {
    const { time, spec, limit } = at;
    const empty = { time, drops: 0n, charged: 0n, given: 0n };
    const stored = (use as Level) ?? empty;
    // It drains at an override's rate while that stands.
    const change = Math.max(Math.min(at.overrideEnd, time), stored.time);
    const drained =
      product(change - stored.time, at.overrideLimit) +
      product(Math.max(0, time - change), spec.limit);
    const drops = positive(stored.drops - drained);
    const tokens = limit && (spec.burst ?? limit);
    this.isIdle = drops === 0n;
    this.level = this.isIdle ? empty : { ...stored, time, drops };
    this.#capacity = this.#drops(tokens);
    this.used = dividedUp(drops, spec.windowMs);
    this.room = tokens - this.used;
  }

  waitFor(cost: number): number {
    const mayStay = this.#capacity - this.#drops(cost);
    return mayStay < 0n ? NEVER : this.#waitToRegain(this.level.drops - mayStay);
  }

  waitUntilIdle(): number {
    return this.#waitToRegain(this.level.drops);
  }

  charge(cost: number): [Level, string, string] {
    checkUse(this.used + cost);
    const { time, drops, charged, given } = this.level;
    const level = {
      time,
      drops: drops + this.#drops(cost),
      charged: charged + this.#drops(cost),
      given,
    };
    return [level, String(level.charged), String(given + drops)];
  }

  /**
   * Use drains oldest first, so what is left of this hit is the present use less all that later
   * hits charged. Refunds since this hit may have come out of those later charges, so they are
   * added back, except for as much as the older use could account for.
   */
  giveBack({ place, mark = "" }: Part, amount: number): Level | undefined {
    const { drops, charged, given } = this.level;
    const own = drops + positive(given - BigInt(mark)) - (charged - BigInt(place));
    const back = least(least(this.#drops(amount), own), drops);
    return back > 0n ? { ...this.level, drops: drops - back, given: given + back } : undefined;
  }

  /** Refuses a forced charge that the bucket would not work off in good time. */
  checkDebt(): void {
    if (!this.at.limit) fail("FORCE needs a LIMIT above 0: this bucket would never refill");
    if (this.level.drops > this.#capacity + product(this.at.limit, MAX_DURATION)) {
      fail("COST would put the bucket more than 366 days in debt");
    }
  }

  #drops(tokens: number): bigint {
    return product(tokens, this.at.spec.windowMs);
  }

  #waitToRegain(drops: bigint): number {
    return drops === 0n ? 0 : this.at.limit ? dividedUp(drops, this.at.limit) : NEVER;
  }
}
