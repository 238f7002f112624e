// The module's commands on keys in this process's memory. The limiter is their only caller, and has
// checked their arguments.

import { cached } from "../../cache.js";
import { MAX_SLOTS, parsePolicy, type Spec } from "../../rules/policy.js";
import { fail, MAX_DURATION, windowText } from "../../rules/units.js";
import type { Reply, Store } from "../store.js";
import { Account, afterReset, type Entry, type Row } from "./account.js";
import { type Key, Keys } from "./keys.js";
import { NEVER } from "./meter.js";
import { Call } from "./modes.js";

const specsOf = cached(parsePolicy);
const toMs = (seconds = "") => Math.round(Number(seconds) * 1000);
const waitReply = (ms: number) => (ms === NEVER ? -1 : Math.min(ms, Number.MAX_SAFE_INTEGER));

export class MemoryStore implements Store {
  readonly location = Symbol();
  readonly isCluster = false;
  readonly #keys: Keys;

  constructor(maxBytes = 32 << 20) {
    this.#keys = new Keys(maxBytes);
  }

  async send(command: string, args: string[]): Promise<Reply> {
    const now = Date.now();
    if (command === "RL.HIT") return this.#hit(args.slice(0, 2), args.slice(2), now);
    if (command === "RL.MHIT")
      return this.#hit(args.slice(0, -1), String(args.at(-1)).split(" "), now);
    const [name = "", first, limit, seconds] = args;
    const key = this.#keys.open(name);
    if (command === "RL.USAGE") return usage(key, now);
    let accounts: Account[] = [];
    if (command === "RL.RESET") reset(key, first);
    else if (command === "RL.BAN") key.banEnd = now + toMs(first);
    else accounts = override(key, String(first), Number(limit), toMs(seconds), now);
    key.isGuarded ||= command !== "RL.RESET";
    this.#keys.save(key, now, accounts);
    return "OK";
  }

  async close(): Promise<void> {}

  /** The reply is always that of `EACH`. */
  #hit(pairs: string[], words: string[], now: number): Reply {
    const costs = new Map<string | undefined, number>();
    let [mode, value] = ["", ""];
    for (let word = words.shift(); word; word = words.shift()) {
      if (word === "COST") {
        const [, name, cost] = /(?:(.*)=)?(.*)/s.exec(String(words.shift())) as string[];
        costs.set(name, Number(cost));
      } else if (word !== "EACH") {
        mode = word;
        if (word !== "PEEK" && word !== "FORCE") value = String(words.shift());
      }
    }
    const keys = pairs.filter((_, i) => i % 2 === 0).map((name) => this.#keys.open(name));
    const asked = keys.flatMap((ledger, i) =>
      specsOf(pairs[2 * i + 1] as string).map((spec) => {
        if ((spec.untilMs ?? 0) > now + MAX_DURATION)
          fail("until must be Unix seconds at most 366 days ahead");
        const cost = costs.get(spec.name) ?? costs.get(undefined);
        return { ledger, spec, cost: spec.algorithm === "concurrent" ? undefined : cost };
      }),
    );
    const call = new Call(asked, now);
    const isFollowUp = ["SETTLE", "RENEW", "RELEASE"].includes(mode);
    let rows: Row[];
    if (isFollowUp) rows = call.followUp(mode, value === "-" ? [] : JSON.parse(value));
    else if (mode === "FORCE") rows = call.force();
    else rows = call.hit(mode === "PEEK", mode === "WAIT" ? toMs(value) : undefined);

    const denying = asked.filter(({ spec }, i) => !spec.shadow && !rows[i]?.allowed);
    for (const { ledger } of denying) ledger.isGuarded = true;
    for (const key of keys) this.#keys.save(key, now, call.accounts);
    const isCharged = !isFollowUp && mode !== "PEEK" && !denying.length;
    return [
      isCharged ? JSON.stringify(call.accounts.map(({ part }) => part)) : "-",
      ...rows.map((row) => [
        +row.allowed,
        row.remaining,
        waitReply(row.retryAfter),
        waitReply(row.resetAfter),
        row.limit,
      ]),
    ];
  }
}

function usage(key: Key, now: number): Reply {
  const rows: [string, ...number[]][] = [];
  for (const entry of key.entries.values()) {
    const spec = { ...entry.spec, limit: entry.limit, burst: undefined, untilMs: undefined };
    const account = new Account(key, spec, now);
    const { limit, meter, banLeft, overrideLeft } = account;
    if (!meter.used && !banLeft && !overrideLeft) continue;
    rows.push([
      textOf(entry),
      limit,
      meter.used,
      waitReply(account.row().resetAfter),
      banLeft,
      overrideLeft,
    ]);
  }
  rows.sort(([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  return [Math.max(0, key.banEnd - now), rows];
}

/** The rule as `RL.USAGE` shows it, with only the settings that identify its count. */
function textOf({ spec, limit }: Entry): string {
  const { name, algorithm, windowMs: ms, months, zone, scope, shadow } = spec;
  const count = name === undefined ? spec.rateLimit : `${name}=${limit}`;
  const rate = ms ? `${count}/${windowText({ ms, months })}` : count;
  const settings = [
    algorithm !== "log" && algorithm,
    zone && `in ${zone.name}`,
    scope && `on ${scope}`,
    shadow && "shadow",
  ];
  return [rate, ...settings.filter(Boolean)].join(" ");
}

function reset(key: Key, policy: string | undefined): void {
  const ids = policy === undefined ? [...key.entries.keys()] : specsOf(policy).map(({ id }) => id);
  for (const id of ids) {
    const entry = key.entries.get(id);
    if (entry?.overrideEnd) key.entries.set(id, afterReset(entry));
    else key.entries.delete(id);
  }
  if (policy === undefined) key.banEnd = 0;
}

function override(
  ledger: Key,
  policy: string,
  limit: number,
  durationMs: number,
  now: number,
): Account[] {
  const [given, other] = specsOf(policy) as [Spec, Spec?];
  if (other) fail("give one rule, not several");
  if (given.algorithm === "concurrent" && limit > MAX_SLOTS)
    fail("limit must be at most 65536 for a concurrent rule");
  // Until now the bucket has drained at the limit of its last charge. That limit is used here, not
  // the one in the operator's text.
  const spec = { ...given, limit: ledger.entries.get(given.id)?.limit ?? given.rateLimit };
  const call = new Call([{ ledger, spec }], now);
  call.accounts[0]?.override(limit, durationMs);
  if (call.waitsForRoom(({ hasChanged }) => hasChanged)[0])
    fail("the key is full: it holds up to 1024 rules");
  return call.accounts;
}
