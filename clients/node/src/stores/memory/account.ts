// One rule in one key during a command: its clock, override, booking and ban, whatever its algorithm.

import type { Spec } from "../../rules/policy.js";
import { DAY, MAX_DURATION } from "../../rules/units.js";
import { Bucket } from "./bucket.js";
import { Log } from "./log.js";
import { type Meter, NEVER, type Part, type Use } from "./meter.js";
import { Quota } from "./quota.js";
import { Slide } from "./slide.js";
import { Slots } from "./slots.js";

/** A rule whose last write is further ahead of the clock than this and its window starts afresh. */
const CLOCK_TOLERANCE_MS = 60_000;
const METERS = { log: Log, slide: Slide, bucket: Bucket, quota: Quota, concurrent: Slots };

/** What a key holds of one rule. A booking, ban or override whose time has passed is over. */
export interface Entry {
  readonly spec: Spec;
  /** The limit that the last charge asked for, or else the rate's. */
  readonly limit: number;
  /** Changes whenever use starts from nothing, so that older receipts give nothing back. */
  readonly generation: number;
  /** The time of the last write, where the time in `use` does not tell it. */
  readonly written: number;
  /** The moment of the last hit in the queue. */
  readonly booked: number;
  readonly banEnd: number;
  readonly overrideLimit: number;
  readonly overrideEnd: number;
  readonly use: Use | undefined;
}

/** All rules of one key, by their ids, and when the key's ban ends. */
export interface Ledger {
  entries: Map<string, Entry>;
  banEnd: number;
}

export interface Row {
  allowed: boolean;
  remaining: number;
  retryAfter: number;
  resetAfter: number;
  limit: number;
}

const AFRESH = { generation: 0, written: 0, booked: 0, banEnd: 0, use: undefined };
let lastGeneration = 0;

/** The time of the last write. A queued hit's use bears its booked moment, which doesn't count. */
const lastWrite = ({ use, booked, written }: Entry) =>
  use && use.time > booked ? Math.max(use.time, written) : written;
const laterBy = (wait: number, behind: number) => wait && wait + behind;

/** The entry after a reset, which keeps only its override. */
export const afterReset = (entry: Entry): Entry => ({
  ...entry,
  ...AFRESH,
  written: lastWrite(entry),
});

/** From this time on the entry holds nothing. */
export function endOf(entry: Entry): number {
  const { spec, limit, use, overrideLimit, overrideEnd } = entry;
  const time = Math.max(use?.time ?? 0, spec.algorithm === "bucket" ? overrideEnd : 0);
  const reading = {
    spec: { ...spec, limit, untilMs: undefined },
    limit,
    time,
    overrideLimit,
    overrideEnd,
  };
  const wait = new METERS[spec.algorithm](use, reading).waitUntilIdle();
  const left = spec.algorithm === "bucket" ? Math.min(wait, 2 * MAX_DURATION) : wait;
  return Math.max(
    wait && wait !== NEVER ? time + left : 0,
    entry.booked,
    entry.banEnd,
    overrideEnd,
  );
}

export class Account {
  entry: Entry;
  hasChanged = false;
  /** What a hit has charged. */
  part?: Part;
  meter!: Meter;
  /** The limit in force. */
  limit!: number;
  /** The caller's time or that of the last write, whichever is later. */
  #present!: number;
  /** The meter's time: the present, or the moment that the rule is booked until. */
  #time!: number;

  /** `now` is the caller's time, from which waits count. Nothing here changes the ledger. */
  constructor(
    readonly ledger: Ledger,
    readonly spec: Spec,
    private readonly now: number,
  ) {
    const stored = ledger.entries.get(spec.id) ?? {
      spec,
      limit: 0,
      overrideLimit: 0,
      overrideEnd: 0,
      ...AFRESH,
    };
    const window = spec.months * 31 * DAY || spec.windowMs;
    this.entry =
      lastWrite(stored) > now + CLOCK_TOLERANCE_MS + window ? { ...stored, ...AFRESH } : stored;
    this.#measure();
  }

  get isRate(): boolean {
    return this.spec.algorithm !== "concurrent";
  }

  get isBooked(): boolean {
    return this.#time > this.#present;
  }

  get overrideLeft(): number {
    return this.#leftUntil(this.entry.overrideEnd);
  }

  get banLeft(): number {
    return this.#leftUntil(this.entry.banEnd);
  }

  /** The shortest wait after which a hit of `cost` passes, bans aside. */
  waitFor(cost: number): number {
    const behind = this.#time - this.now;
    const forTurn = cost > 0 && this.isBooked ? behind : 0;
    const forRoom = (meter: Meter) => (cost <= meter.room ? 0 : meter.waitFor(cost));
    if (cost > this.meter.room && this.limit === 0 && this.overrideLeft)
      return this.#afterOverride(forRoom);
    return Math.max(forTurn, laterBy(forRoom(this.meter), behind));
  }

  /** The rule's present figures, as the answer to a call that must wait `retryAfter`. */
  row(retryAfter = 0): Row {
    const behind = this.#time - this.now;
    let resetAfter = laterBy(this.meter.waitUntilIdle(), behind);
    if (resetAfter === NEVER && this.overrideLeft)
      resetAfter = this.#afterOverride((meter) => meter.waitUntilIdle());
    if (this.isBooked) resetAfter = Math.max(resetAfter, behind);
    const remaining = this.isBooked ? 0 : Math.max(0, this.meter.room);
    return { allowed: retryAfter === 0, remaining, retryAfter, resetAfter, limit: this.limit };
  }

  /** Makes the next charge one for `moment`, and holds later hits back until then. */
  book(moment: number): void {
    if (moment > this.#time) this.#change({ booked: moment });
  }

  /** Charges `cost` whether or not it fits. A slot's lease runs from `moment`. */
  charge(cost: number, moment: number): void {
    this.part = { cost, generation: 0, place: 0 };
    if (!cost) return;
    const generation = this.meter.isIdle ? ++lastGeneration : this.entry.generation;
    const [use, place, mark] = this.meter.charge(cost, Math.max(this.#time, moment));
    this.part = { cost, generation, place, mark };
    this.#change({ use, generation, limit: this.spec.limit });
  }

  force(cost: number): void {
    this.charge(cost, this.now);
    if (this.meter instanceof Bucket && cost && !this.overrideLeft) this.meter.checkDebt();
  }

  settle(part: Part, cost: number): void {
    if (cost >= part.cost) {
      this.force(cost - part.cost);
    } else if (!this.meter.isIdle && part.generation === this.entry.generation) {
      const use = this.meter.giveBack(part, part.cost - cost);
      if (use) this.#change({ use });
    }
  }

  holdsSlot(part: Part): boolean {
    return this.meter instanceof Slots && this.meter.leaseEnd(part) !== undefined;
  }

  renew(part: Part): void {
    const end = this.#present + this.spec.leaseMs;
    if (this.meter instanceof Slots && end > (this.meter.leaseEnd(part) ?? NEVER)) {
      this.#change({ use: this.meter.renewed(part, end) });
    }
  }

  release(part: Part): void {
    if (this.holdsSlot(part)) this.#change({ use: this.meter.giveBack(part, 1) });
  }

  ban(durationMs: number): void {
    this.#mark({ banEnd: this.#present + durationMs });
  }

  /** A duration of 0 removes the override. */
  override(overrideLimit: number, durationMs: number): void {
    if (!durationMs && !this.overrideLeft) return;
    // A bucket is brought up to date, so that another rate can apply from now on.
    const use = this.meter instanceof Bucket ? this.meter.level : this.entry.use;
    this.#mark({ use, overrideLimit, overrideEnd: durationMs && this.#present + durationMs });
  }

  /** Records a ban or an override. A rule may have either without any use. */
  #mark(fields: Partial<Entry>): void {
    this.#change({ ...fields, limit: this.meter.isIdle ? this.spec.rateLimit : this.entry.limit });
  }

  #change(fields: Partial<Entry>): void {
    const entry = { ...this.entry, ...fields };
    if (lastWrite(entry) < this.#present) entry.written = this.#present;
    this.entry = entry;
    this.hasChanged = true;
    this.#measure();
  }

  #measure(): void {
    this.#present = Math.max(this.now, lastWrite(this.entry));
    this.#time = Math.max(this.#present, this.entry.booked);
    this.limit = this.overrideLeft ? this.entry.overrideLimit : this.spec.limit;
    this.meter = this.#meterAt(this.#time, this.limit);
  }

  #meterAt(time: number, limit: number): Meter {
    const { use, overrideLimit, overrideEnd } = this.entry;
    return new METERS[this.spec.algorithm](use, {
      spec: this.spec,
      limit,
      time,
      overrideLimit,
      overrideEnd,
    });
  }

  #leftUntil(end: number): number {
    return end > this.#present ? end - this.now : 0;
  }

  /** The time until the override ends, plus a wait as it will be then. */
  #afterOverride(wait: (meter: Meter) => number): number {
    const time = Math.max(this.#time, this.entry.overrideEnd);
    return time - this.now + wait(this.#meterAt(time, this.spec.limit));
  }
}
