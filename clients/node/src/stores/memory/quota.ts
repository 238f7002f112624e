// A count that is forgotten all at once, when its period ends.

import { periodEnd } from "../../rules/calendar.js";
import { checkUse, type Meter, NEVER, type Part, type Reading, type Use } from "./meter.js";

interface Period extends Use {
  end: number;
  count: number;
}

export class Quota implements Meter {
  readonly used: number;
  readonly room: number;
  readonly isIdle: boolean;
  readonly #period: Period;
  readonly #end: number;

  constructor(
    use: Use | undefined,
    private readonly at: Reading,
  ) {
    this.#period = (use as Period) ?? { time: 0, end: 0, count: 0 };
    const { time, end, count } = this.#period;
    const { untilMs = 0 } = at.spec;
    this.#end = untilMs > time ? Math.min(untilMs, end) : end;
    this.used = this.#end > at.time ? count : 0;
    this.room = at.limit - this.used;
    this.isIdle = this.used === 0;
  }

  waitFor(cost: number): number {
    return cost > this.at.limit ? NEVER : this.waitUntilIdle();
  }

  waitUntilIdle(): number {
    return this.isIdle ? 0 : this.#end - this.at.time;
  }

  charge(cost: number): [Period, number] {
    checkUse(this.used + cost);
    const { time, spec } = this.at;
    return [
      { time, end: this.isIdle ? periodEnd(spec, time) : this.#end, count: this.used + cost },
      0,
    ];
  }

  giveBack(_: Part, amount: number): Period {
    return { ...this.#period, count: Math.max(0, this.used - amount) };
  }
}
