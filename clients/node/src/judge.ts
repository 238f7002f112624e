import { amendSlots, byKey, costWords, refund, send } from "./commands.js";
import {
  type Check,
  type Cost,
  Decision,
  type Fields,
  isDenial,
  type Receipt,
  Verdict,
} from "./decision.js";
import { LimiterError } from "./errors.js";
import type { OutagePolicy } from "./rules/rule.js";
import { MemoryStore } from "./stores/memory/store.js";
import type { Store } from "./stores/store.js";

export interface Hit {
  cost?: Cost;
  /** `PEEK`, `FORCE` or `WAIT seconds`. */
  mode?: string[];
  /** Throw in an outage, whatever the outage policy. */
  needsStore?: boolean;
}

type Outcome = { verdicts: Verdict[]; receipts: Receipt[] };

/** Turns checks into a decision: by the store, or by the outage policy when Redis fails. */
export class Judge {
  /** What this process has counted in outages. */
  readonly local = new MemoryStore();

  constructor(
    readonly store: Store,
    private readonly onError: OutagePolicy,
  ) {}

  async decide(checks: Check[], hit: Hit): Promise<Decision> {
    const outcome: Outcome = { verdicts: [], receipts: [] };
    const { verdicts, receipts } = outcome;
    const groups = byKey(checks);
    const isAllOrNothing = hit.mode?.[0] !== "FORCE" && hit.mode?.[0] !== "PEEK";
    let failure: unknown;
    for (const part of this.store.isCluster ? groups.map((group) => [group]) : [groups]) {
      try {
        await this.#ask(this.store, part, hit, outcome);
      } catch (error) {
        if (!(error instanceof LimiterError)) throw error;
        // The store has just found out that it is a cluster.
        if (error.message === "CROSSSLOT") return this.decide(checks, hit);
        if (hit.needsStore) failure = error;
        else await this.#standIn(part.flat(), hit, outcome);
        if (isAllOrNothing && error.mayHaveRun) {
          error.recovery?.then((reply) => {
            const wentAhead = !failure && !verdicts.some(isDenial);
            if (Array.isArray(reply)) this.#undo(part.flat(), hit, reply[0], wentAhead);
          });
        }
      }
      if (failure || (isAllOrNothing && verdicts.some(isDenial))) {
        if (receipts.length) await refund({ receipts: receipts.splice(0) });
        if (failure) throw failure;
        break;
      }
    }
    return new Decision(verdicts, receipts);
  }

  async #ask(store: Store, groups: Check[][], { cost, mode = [] }: Hit, outcome: Outcome) {
    const checks = groups.length === 1 ? (groups[0] as Check[]) : groups.flat();
    const [text, ...rows] = await send(store, groups, [...costWords(checks, cost), ...mode]);
    const origin = store === this.store ? "store" : "local";
    checks.forEach(({ rule }, i) => {
      outcome.verdicts.push(new Verdict(rule, rows[i] as Fields, origin));
    });
    if (text !== "-") outcome.receipts.push({ store, checks, cost, text, isSettled: false });
  }

  /** Redis ran a hit after its deadline. Nobody holds its slots, and a refused one owes nothing. */
  #undo(checks: Check[], { cost }: Hit, text: string, wentAhead: boolean): void {
    if (text === "-") return;
    const receipts = [{ store: this.store, checks, cost, text, isSettled: false }];
    if (wentAhead) amendSlots({ receipts }, "RELEASE");
    else refund({ receipts });
  }

  async #standIn(checks: Check[], hit: Hit, outcome: Outcome): Promise<void> {
    const local: Check[] = [];
    for (const check of checks) {
      const { rule, spec } = check;
      const policy = rule.onError ?? this.onError;
      const fields: Fields =
        policy === "deny" ? [0, 0, 1000, 1000, spec.limit] : [1, spec.limit, 0, 0, spec.limit];
      if (policy === "local") local.push(check);
      else outcome.verdicts.push(new Verdict(rule, fields, "policy"));
    }
    if (!local.length || outcome.verdicts.some(isDenial)) return;
    await this.#ask(this.local, byKey(local), hit, outcome);
  }
}
