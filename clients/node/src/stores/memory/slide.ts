// This window's count, plus the share of the previous one that still overlaps.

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

interface Counts extends Use {
  previous: number;
  current: number;
}

export class Slide implements Meter {
  readonly used: number;
  readonly room: number;
  readonly isIdle: boolean;
  readonly #counts: Counts;
  readonly #window: number;

  constructor(
    use: Use | undefined,
    private readonly at: Reading,
  ) {
    const { time, spec, limit } = at;
    const { previous = 0, current = 0 } = (use as Counts) ?? {};
    this.#window = spec.windowMs;
    const age = this.#windowsSince(use?.time ?? 0);
    this.#counts =
      age > 0 ? { time, previous: age > 1 ? 0 : current, current: 0 } : { time, previous, current };
    const carried = product(this.#counts.previous, this.#window - (time % this.#window));
    this.used = this.#counts.current + dividedUp(carried, this.#window);
    this.room = limit - this.used;
    this.isIdle = this.used === 0;
  }

  waitFor(cost: number): number {
    return cost > this.at.limit ? NEVER : this.#waitUntil(this.at.limit - cost);
  }

  waitUntilIdle(): number {
    return this.isIdle ? 0 : this.#waitUntil(0);
  }

  charge(cost: number): [Counts, number] {
    checkUse(this.used + cost);
    return [{ ...this.#counts, current: this.#counts.current + cost }, this.at.time];
  }

  giveBack({ place }: Part, amount: number): Counts | undefined {
    const which = (["current", "previous"] as const)[this.#windowsSince(+place)];
    return which && { ...this.#counts, [which]: Math.max(0, this.#counts[which] - amount) };
  }

  #windowsSince(time: number): number {
    return Math.floor(this.at.time / this.#window) - Math.floor(time / this.#window);
  }

  /** The previous count fades during this window, and the current one during the next. */
  #waitUntil(target: number): number {
    const { previous, current } = this.#counts;
    const [fading, mayStay, windows] =
      target >= current ? [previous, target - current, 1] : [current, target, 2];
    const early = mayStay && Number(product(mayStay, this.#window) / BigInt(fading));
    return Math.max(1, windows * this.#window - early - (this.at.time % this.#window));
  }
}
