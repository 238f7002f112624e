// The memory store's keys, within a bounded size.

import { type Account, endOf, type Ledger } from "./account.js";

/** Estimates of what the heap holds for a key, a rule, and a listed hit or slot. */
const [KEY_BYTES, RULE_BYTES, ITEM_BYTES] = [400, 600, 32];

export interface Key extends Ledger {
  name: string;
  /** Whether it has been denied, banned or overridden. */
  isGuarded: boolean;
  bytes: number;
}

/** When full, it forgets the keys used longest ago. Guarded ones go last, up to half its size. */
export class Keys {
  /** In the order of their last use. */
  readonly #keys = new Map<string, Key>();
  #bytes = 0;

  constructor(private readonly maxBytes: number) {}

  open(name: string): Key {
    return (
      this.#keys.get(name) ?? { name, entries: new Map(), banEnd: 0, isGuarded: false, bytes: 0 }
    );
  }

  /** Stores the changes of those accounts that belong to the key. */
  save(key: Key, now: number, accounts: Account[] = []): void {
    const { entries, name } = key;
    const count = entries.size;
    for (const { ledger, hasChanged, spec, entry } of accounts) {
      if (ledger === key && hasChanged) entries.set(spec.id, entry);
    }
    this.#bytes -= key.bytes;
    key.bytes = KEY_BYTES + name.length;
    const hasGrown = entries.size > count;
    for (const [id, entry] of entries) {
      if (hasGrown && endOf(entry) <= now) entries.delete(id);
      else key.bytes += RULE_BYTES + ITEM_BYTES * (entry.use?.length ?? 0);
    }
    this.#keys.delete(name);
    if (!entries.size && key.banEnd <= now) return;
    this.#keys.set(name, key);
    this.#bytes += key.bytes;
    if (this.#bytes > this.maxBytes) this.#evict(now);
  }

  /** Frees a tenth at once, since finding the oldest key of a Map takes time. */
  #evict(now: number): void {
    const hasEnded = (key: Key) =>
      key.banEnd <= now && [...key.entries.values()].every((entry) => endOf(entry) <= now);
    let guardedBytes = 0;
    for (const key of this.#keys.values()) {
      if (hasEnded(key)) this.#drop(key);
      else if (key.isGuarded) guardedBytes += key.bytes;
    }
    for (const key of this.#keys.values()) {
      if (this.#bytes <= 0.9 * this.maxBytes) break;
      if (key.isGuarded && guardedBytes <= this.maxBytes / 2) continue;
      if (key.isGuarded) guardedBytes -= key.bytes;
      this.#drop(key);
    }
  }

  #drop(key: Key): void {
    this.#keys.delete(key.name);
    this.#bytes -= key.bytes;
  }
}
