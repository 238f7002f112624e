// An exact sliding window over a list of hits.

import { checkUse, type Meter, NEVER, type Part, type Reading, type Use } from "./meter.js";

/** With this many live entries, further hits share one entry per 1/65,536 of the window. */
const EXACT_ENTRIES = 65_536;

/**
 * Each entry's time, and the cost of all entries up to it. Successive lists share their arrays,
 * which only grow: the last entry, which a hit may join, is held apart as `time` and `total`.
 */
interface List extends Use {
  time: number;
  length: number;
  total: number;
  times: number[];
  totals: number[];
}

/** The first index from `low` on that passes a test which all later ones pass too, or else `high`. */
function search(low: number, high: number, test: (index: number) => boolean): number {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class Log implements Meter {
  readonly used: number;
  readonly room: number;
  readonly isIdle: boolean;
  readonly #list: List;
  readonly #window: number;
  readonly #firstLive: number;

  constructor(
    use: Use | undefined,
    private readonly at: Reading,
  ) {
    this.#list = (use as List) ?? { time: 0, length: 0, total: 0, times: [], totals: [] };
    this.#window = at.spec.windowMs;
    this.#firstLive = search(0, this.#list.length, (i) => this.#time(i) + this.#window > at.time);
    this.used = this.#list.total - this.#total(this.#firstLive - 1);
    this.room = at.limit - this.used;
    this.isIdle = this.used === 0;
  }

  waitFor(cost: number): number {
    if (cost > this.at.limit) return NEVER;
    const mustGo = this.#list.total - (this.at.limit - cost);
    const last = search(this.#firstLive, this.#list.length - 1, (i) => this.#total(i) >= mustGo);
    return this.#time(last) + this.#window - this.at.time;
  }

  waitUntilIdle(): number {
    return this.isIdle ? 0 : this.#list.time + this.#window - this.at.time;
  }

  charge(cost: number): [List, number] {
    checkUse(this.used + cost);
    const { time } = this.at;
    const isWasteful =
      2 * this.#firstLive > this.#list.length || !Number.isSafeInteger(this.#list.total + cost);
    const list = isWasteful ? this.#rewritten(0, 0) : this.#list;
    const isLong = this.#list.length - this.#firstLive >= EXACT_ENTRIES;
    const joins = !this.isIdle && (isLong ? this.#areClose(list.time, time) : list.time === time);
    if (!joins && list.length) {
      list.times[list.length - 1] = list.time;
      list.totals[list.length - 1] = list.total;
    }
    return [
      { ...list, time, total: list.total + cost, length: list.length + (joins ? 0 : 1) },
      time,
    ];
  }

  giveBack({ place }: Part, amount: number): List | undefined {
    // Once the hit's entry has been dropped, a close neighbour would pass for a shared one.
    if (+place + this.#window <= this.at.time) return undefined;
    const index = search(0, this.#list.length, (i) => this.#time(i) >= +place);
    const isLive = index >= this.#firstLive && index < this.#list.length;
    if (!isLive || !this.#areClose(this.#time(index), +place)) return undefined;
    return this.#rewritten(index, Math.min(amount, this.#total(index) - this.#total(index - 1)));
  }

  /** The live entries alone, with `taken` off the one at `index`. */
  #rewritten(index: number, taken: number): List {
    const list: List = { time: 0, length: 0, total: 0, times: [], totals: [] };
    for (let i = this.#firstLive; i < this.#list.length; i++) {
      const cost = this.#total(i) - this.#total(i - 1) - (i === index ? taken : 0);
      if (!cost) continue;
      list.time = this.#time(i);
      list.total += cost;
      list.times.push(list.time);
      list.length = list.totals.push(list.total);
    }
    return list;
  }

  #areClose(a: number, b: number): boolean {
    const step = Math.floor(this.#window / EXACT_ENTRIES) + 1;
    return Math.floor(a / step) === Math.floor(b / step);
  }

  #time(index: number): number {
    return index === this.#list.length - 1 ? this.#list.time : (this.#list.times[index] as number);
  }

  #total(index: number): number {
    if (index < 0) return 0;
    return index === this.#list.length - 1
      ? this.#list.total
      : (this.#list.totals[index] as number);
  }
}
