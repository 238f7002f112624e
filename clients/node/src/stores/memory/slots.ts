// A limit on how many hits hold a slot at once.

import { type Meter, NEVER, type Part, type Reading, type Use } from "./meter.js";

/** Nobody knows when a holder will release, so a denied hit is told to try again after this long. */
const HINT_MS = 1000;

interface Lease {
  serial: number;
  end: number;
}

interface Leases extends Use {
  leases: Lease[];
}

let lastSerial = 0;
const holding = (leases: Lease[]): Leases => ({ time: 0, length: leases.length, leases });

export class Slots implements Meter {
  readonly used: number;
  readonly room: number;
  readonly isIdle: boolean;
  readonly #held: Lease[];

  constructor(
    use: Use | undefined,
    private readonly at: Reading,
  ) {
    this.#held = (use as Leases)?.leases.filter(({ end }) => end > at.time) ?? [];
    this.used = this.#held.length;
    this.room = at.limit - this.used;
    this.isIdle = this.used === 0;
  }

  waitFor(): number {
    if (!this.at.limit) return NEVER;
    return this.#held.reduce((wait, { end }) => Math.min(wait, end - this.at.time), HINT_MS);
  }

  waitUntilIdle(): number {
    return this.#held.reduce((wait, { end }) => Math.max(wait, end - this.at.time), 0);
  }

  charge(_: number, start: number): [Leases, number] {
    const serial = ++lastSerial;
    return [holding([...this.#held, { serial, end: start + this.at.spec.leaseMs }]), serial];
  }

  giveBack({ place }: Part): Leases {
    return holding(this.#held.filter(({ serial }) => serial !== place));
  }

  /** When the lease of that hit ends, if it still holds its slot. */
  leaseEnd({ place }: Part): number | undefined {
    return this.#held.find(({ serial }) => serial === place)?.end;
  }

  renewed({ place }: Part, end: number): Leases {
    return holding(this.#held.map((lease) => (lease.serial === place ? { ...lease, end } : lease)));
  }
}
