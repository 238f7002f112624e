// Loads the core, and carries values to it and back. wasm/src/wire.rs has their layout.

import { LimiterError, NeverFitsError, WaitTimeoutError } from "../errors.js";
import { wasm } from "../wasm.js";

/** The list in wasm/src/lib.rs. */
type Export =
  | ("readUrl" | "identity" | "splitPolicy" | "newRule" | "lastPanic")
  | ("newLimiter" | "dropLimiter" | "step" | "chores" | "late" | "probe")
  | ("judge" | "amend" | "operate" | "closeLimiter")
  | ("newGuard" | "dropGuard" | "admit" | "headerNames" | "mergeHeaders");

type Core = Record<Export | "reserve", (length: number) => number> & {
  memory: { buffer: ArrayBuffer };
  __stack_pointer: { value: number };
};

declare const WebAssembly: {
  Module: new (code: Uint8Array) => object;
  Instance: new (module: object) => { exports: Core };
};

function load(): Core {
  try {
    return new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(wasm, "base64"))).exports;
  } catch (cause) {
    const needs = "not --jitless, and under ulimit -v only with --disable-wasm-trap-handler";
    throw new Error(`redis-rl needs WebAssembly: ${needs}`, { cause });
  }
}

const ERRORS = [Error, RangeError, LimiterError, WaitTimeoutError, NeverFitsError];
/** Up to this length, a loop copies text faster than a call into Node does. */
const SHORT = 48;

const core = load();
const stackTop = core.__stack_pointer.value;
let capacity = 4096;
let input = core.reserve(capacity) >>> 0;
let bytes = Buffer.from(core.memory.buffer);
let view = new DataView(core.memory.buffer);

/** The views are empty once the memory has grown. */
function refresh(): void {
  if (bytes.length) return;
  bytes = Buffer.from(core.memory.buffer);
  view = new DataView(core.memory.buffer);
}

/** The core spells options as Python does, in backticks. */
export const reworded = (message: string) =>
  message.replace(/`([\w, ]+)`/g, (_, names: string) =>
    names.replace(/_(\w)/g, (_, letter: string) => letter.toUpperCase()),
  );

export const errorOf = (kind: number, message: string) =>
  new (ERRORS[kind] ?? Error)(reworded(message));

/** A call's arguments. All calls share one buffer, so write them and call in one go. */
export class Arguments {
  #length = 0;

  /** Gives the address of so many free bytes. */
  #room(size: number): number {
    if (this.#length + size > capacity) {
      input = core.reserve(2 * (this.#length + size)) >>> 0;
      capacity = 2 * (this.#length + size);
      refresh();
    }
    return input + this.#length;
  }

  number(value: number | boolean | null | undefined): this {
    const at = this.#room(8);
    view.setFloat64(at, +(value ?? Number.NaN), true);
    this.#length += 8;
    return this;
  }

  /** Header values and the core's own bytes have one character for each byte: `latin1`. */
  text(value: string | Uint8Array | null | undefined, encoding: "utf8" | "latin1" = "utf8"): this {
    const at = this.#room(4 + 3 * (value?.length ?? 0)) + 4;
    let size = value?.length ?? -1;
    if (typeof value === "string") {
      const to = bytes;
      let i = 0;
      for (; i < size && size <= SHORT; i++) {
        const code = value.charCodeAt(i);
        if (code > 127) break;
        to[at + i] = code;
      }
      if (i < size) size = bytes.write(value, at, 3 * size, encoding);
    } else if (value) {
      bytes.set(value, at);
    }
    view.setInt32(at - 4, size, true);
    this.#length += 4 + Math.max(size, 0);
    return this;
  }

  list<T>(items: readonly T[], write: (item: T) => unknown): this {
    this.number(items.length);
    for (const item of items) write(item);
    return this;
  }

  pairs(pairs: readonly (readonly [string, string])[]): this {
    return this.list(pairs, ([name, value]) => this.text(name).text(value));
  }

  /** Read the output before the next call. */
  call(name: Export): Output {
    let start: number;
    try {
      start = core[name](this.#length);
    } catch (cause) {
      // A trap leaves the stack where it was, and enough of them would use it up.
      core.__stack_pointer.value = stackTop;
      refresh();
      const panic = name === "lastPanic" ? "" : new Arguments().call("lastPanic").text();
      throw new Error(`redis-rl has a bug: ${panic || cause}`, { cause });
    }
    refresh();
    const output = new Output(start >>> 0);
    const error = view.getFloat64(start >>> 0, true);
    if (error) throw errorOf(error, output.text());
    return output;
  }
}

export class Output {
  #at: number;
  #whole?: string;

  constructor(private readonly start: number) {
    this.#at = start + 16;
  }

  number(): number {
    this.#at += 8;
    return view.getFloat64(this.#at - 8, true);
  }

  maybeNumber(): number | null {
    const number = this.number();
    return Number.isNaN(number) ? null : number;
  }

  flag(): boolean {
    return this.number() !== 0;
  }

  /** Moves past bytes, and gives their length or -1. */
  #skip(): number {
    const size = view.getInt32(this.#at, true);
    this.#at += 4 + Math.max(size, 0);
    return size;
  }

  maybeText(): string | undefined {
    const size = this.#skip();
    return size < 0 ? undefined : bytes.toString("utf8", this.#at - size, this.#at);
  }

  text(): string {
    return this.maybeText() as string;
  }

  /** Bytes, one character for each. They are cut from one copy of the whole output. */
  maybeLatin1(): string | undefined {
    const size = this.#skip();
    if (size < 0) return undefined;
    const { start } = this;
    this.#whole ??= bytes.toString("latin1", start, start + view.getFloat64(start + 8, true));
    return this.#whole.slice(this.#at - start - size, this.#at - start);
  }

  latin1(): string {
    return this.maybeLatin1() as string;
  }

  list<T>(read: () => T): T[] {
    const items = [];
    for (let left = this.number(); left > 0; left--) items.push(read());
    return items;
  }
}

/** Frees the core's part of a limiter or a guard after the last use of its owner. */
export const handles = new FinalizationRegistry<["dropLimiter" | "dropGuard", number]>(
  ([name, handle]) => new Arguments().number(handle).call(name),
);
