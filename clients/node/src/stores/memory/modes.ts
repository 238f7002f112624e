// What the modes mean for the rules of one call, all or nothing.

import type { Spec } from "../../rules/policy.js";
import { Account, endOf, type Ledger, type Row } from "./account.js";
import { NEVER, type Part } from "./meter.js";

const MAX_LIVE_RULES = 1024;

/** A rule of the call. */
export interface Asked {
  ledger: Ledger;
  spec: Spec;
  /** The cost that a `COST` option gives this rule, if one does. */
  cost?: number;
}

export class Call {
  readonly accounts: Account[];
  readonly #costs: number[];

  constructor(
    private readonly asked: Asked[],
    private readonly now: number,
  ) {
    this.accounts = asked.map(({ ledger, spec }) => new Account(ledger, spec, now));
    this.#costs = asked.map(({ cost, spec }) => cost ?? spec.cost);
  }

  /** A hit, or the `PEEK` of one. `patience` is how long `WAIT` allows it to queue. */
  hit(isPeek: boolean, patience?: number): Row[] {
    const waits = this.accounts.map((account, i) => account.waitFor(this.#cost(i)));
    const forRoom = this.waitsForRoom(({ spec }, i) => !spec.shadow && this.#cost(i) > 0);
    let sleep = forRoom.some(Boolean) ? NEVER : 0;
    for (const [i, account] of this.accounts.entries()) {
      if (account.spec.shadow) continue;
      const cannotQueue = this.#banLeft(account) || (waits[i] && !account.isRate);
      sleep = Math.max(sleep, cannotQueue ? NEVER : (waits[i] as number));
    }
    if (isPeek || sleep > (patience ?? 0)) return this.#uncharged(isPeek, forRoom);

    for (const [i, account] of this.accounts.entries()) {
      const { shadow } = account.spec;
      if (sleep && this.#cost(i) && account.isRate && !shadow) account.book(this.now + sleep);
      if (!(shadow && waits[i])) account.charge(this.#cost(i), this.now + sleep);
    }
    this.#dropWhatDoesNotFit();
    return this.accounts.map((account, i) => {
      const row = account.row(account.spec.shadow ? waits[i] : 0);
      return patience === undefined ? row : { ...row, retryAfter: sleep };
    });
  }

  force(): Row[] {
    for (const [i, account] of this.accounts.entries()) {
      if (account.isRate) account.force(this.#cost(i));
    }
    this.#dropWhatDoesNotFit();
    return this.accounts.map((account) => account.row());
  }

  /** `SETTLE`, `RENEW` or `RELEASE`. A rule that the hit passed over has no part. */
  followUp(mode: string, parts: (Part | null)[]): Row[] {
    const lapsed = this.accounts.map((account, i) => {
      const part = parts[i];
      return mode === "RENEW" && !account.isRate && part && !account.holdsSlot(part);
    });
    const mayRenew = this.accounts.every(({ spec }, i) => spec.shadow || !lapsed[i]);
    for (const [i, account] of this.accounts.entries()) {
      const [part, cost] = [parts[i], this.asked[i]?.cost];
      if (!part) continue;
      if (mode === "SETTLE" && cost !== undefined) account.settle(part, cost);
      if (mode === "RENEW" && mayRenew) account.renew(part);
      if (mode === "RELEASE") account.release(part);
    }
    this.#dropWhatDoesNotFit();
    return this.accounts.map((account, i) => ({ ...account.row(), allowed: !lapsed[i] }));
  }

  /** For each wanted rule that is new to its key: the wait until the key has room for them all. */
  waitsForRoom(isWanted: (account: Account, index: number) => unknown): number[] {
    const fresh = this.accounts.filter(
      (account, i) => !account.ledger.entries.has(account.spec.id) && isWanted(account, i),
    );
    return this.accounts.map((account) => {
      const { ledger } = account;
      if (!fresh.includes(account)) return 0;
      const excess =
        ledger.entries.size +
        fresh.filter((other) => other.ledger === ledger).length -
        MAX_LIVE_RULES;
      if (excess <= 0) return 0;
      const isNamed = (id: string) =>
        this.asked.some((other) => other.ledger === ledger && other.spec.id === id);
      const ends = [...ledger.entries]
        .filter(([id]) => !isNamed(id))
        .map(([, entry]) => endOf(entry));
      return Math.max(0, (ends.sort((a, b) => a - b)[excess - 1] ?? NEVER) - this.now);
    });
  }

  /** The rows of a denial or a `PEEK`. A real denial starts its bans. */
  #uncharged(isPeek: boolean, forRoom: number[]): Row[] {
    const mayBan = !forRoom.some(Boolean);
    return this.accounts.map((account, i) => {
      const row = account.row(account.waitFor(this.#cost(i)));
      const { banMs } = account.spec;
      let lock = Math.max(forRoom[i] as number, this.#banLeft(account));
      if (mayBan && banMs && !lock && !row.allowed && this.#cost(i) && !account.isBooked) {
        account.ban(banMs);
        lock = account.banLeft;
        if (isPeek) {
          this.#undo(i);
          return { ...row, retryAfter: Math.max(row.retryAfter, lock) };
        }
      }
      if (!lock) return row;
      const [retryAfter, resetAfter] = [
        Math.max(row.retryAfter, lock),
        Math.max(row.resetAfter, lock),
      ];
      return { ...row, allowed: false, remaining: 0, retryAfter, resetAfter };
    });
  }

  /** Rules get room in their order, but an allowed hit's enforced ones before its shadows. */
  #dropWhatDoesNotFit(): void {
    const isHit = ({ spec, part }: Account) => !spec.shadow && part;
    if (
      this.accounts.every(
        ({ ledger }) => ledger.entries.size + this.accounts.length <= MAX_LIVE_RULES,
      )
    )
      return;
    for (const [i, { spec }] of this.accounts.entries()) {
      const comesFirst = (other: Account, j: number) =>
        other.hasChanged && (j <= i || (spec.shadow && isHit(other)));
      if (this.waitsForRoom(comesFirst)[i]) this.#undo(i);
    }
  }

  #banLeft({ spec, banLeft, ledger }: Account): number {
    return spec.shadow ? 0 : Math.max(banLeft, ledger.banEnd - this.now);
  }

  #cost(index: number): number {
    return this.#costs[index] as number;
  }

  #undo(index: number): void {
    const { ledger, spec } = this.asked[index] as Asked;
    this.accounts[index] = new Account(ledger, spec, this.now);
  }
}
