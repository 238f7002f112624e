// Runs the core's jobs: it sends their commands, sleeps for them, and logs what they report.

import { randomBytes } from "node:crypto";
import type { Logger } from "../redis/outage-log.js";
import { type Command, Failure, type RedisStore, type Reply } from "../redis/store.js";
import type { RequestRecord } from "./record.js";
import { Arguments, handles, type Output, reworded } from "./wire.js";

/** What the rest of a step's output is. */
export enum Kind {
  Send,
  Sleep,
  Decided,
  GaveUp,
  Done,
  Usage,
  Ask,
}

export interface Job<T> {
  /** Reads the last step. */
  finish(kind: Kind, out: Output): T;
  /** The record to which its decision is added. */
  record?: RequestRecord;
  signal?: AbortSignal;
  isBackground?: boolean;
}

const FAILURES = { error: 4, notRun: 5, lost: 6 };
const MAX_TIMER_MS = 2 ** 31 - 1;
const BACKGROUND: Job<void> = { finish() {}, isBackground: true };
export const IS_DONE: Job<boolean> = { finish: (_, out) => out.flag() };

/** The runner of each background job. Their sleeps don't keep the process alive. */
const working = new Map<object, Runner>();

/** A script that runs out of work still sends what it owes, or logs that it could not. */
function closeBeforeExit(): void {
  const runners = new Set(working.values());
  working.clear();
  for (const runner of runners) runner.close().catch(runner.logError);
}

export class Runner {
  readonly #handle: number;
  /** Nothing for `memory://`. */
  readonly #store?: RedisStore;

  constructor(
    settings: { prefix: string; onError: string; maxKeys?: number | null },
    store: RedisStore | undefined,
    readonly logger: Logger,
  ) {
    const args = new Arguments().text(store?.location).text(settings.prefix).text(settings.onError);
    args.text(randomBytes(8)).number(settings.maxKeys).number(!!store?.isCluster);
    this.#handle = args.call("newLimiter").number();
    handles.register(this, ["dropLimiter", this.#handle]);
    this.#store = store;
    // Connecting now gets a descriptor before a flood of requests can take them all.
    store?.open(probeOf);
  }

  /** The arguments with which every call on a limiter begins. */
  begin(): Arguments {
    return new Arguments().number(this.#handle).number(Date.now()).number(performance.now());
  }

  /** Reads the beginning of a step's output. */
  kindOf(out: Output): Kind {
    if (out.flag()) queueMicrotask(() => this.doChores());
    return out.number();
  }

  /** Takes the output of a job's first step, and steps it to its end. */
  async run<T>(out: Output, job: Job<T>, kind = this.kindOf(out)): Promise<T> {
    while (kind === Kind.Send || kind === Kind.Sleep) {
      const handle = out.number();
      let reply: Reply | undefined;
      if (kind === Kind.Sleep) {
        await pause(out.number(), job);
      } else {
        const command = readCommand(out);
        reply = await (this.#store as RedisStore).send(command);
        if (command.isHit && reply instanceof Failure) this.#expect(command, reply);
      }
      out = this.#step(handle, job, reply);
      kind = this.kindOf(out);
    }
    return job.finish(kind, out);
  }

  /** Lets the calls in flight finish, and tries once to send what is owed. */
  async close(): Promise<void> {
    await this.#store?.drain();
    await this.run(this.begin().call("closeLimiter"), IS_DONE);
    await this.#store?.close();
  }

  doChores(): void {
    const out = this.begin().call("chores");
    const notices = out.list(() => [out.flag() ? "error" : "warn", out.text()] as const);
    for (const handle of out.list(() => out.number())) {
      this.#work(handle).catch(this.logError);
    }
    for (const [level, text] of notices) this.logger[level](`redis-rl: ${reworded(text)}`);
  }

  readonly logError = (error: unknown): void => this.logger.error(`redis-rl: ${error}`);

  async #work(handle: number): Promise<void> {
    const job = { ...BACKGROUND };
    if (!working.size) process.once("beforeExit", closeBeforeExit);
    working.set(job, this);
    try {
      await this.run(this.#step(handle, job), job);
    } finally {
      working.delete(job);
      if (!working.size) process.off("beforeExit", closeBeforeExit);
    }
  }

  #step(handle: number, { signal, record }: Job<unknown>, reply?: Reply): Output {
    const args = this.begin().number(handle).number(!!signal?.aborted);
    return writeReply(args, reply).text(record?.bytes, "latin1").call("step");
  }

  /** A server that was silent may still run the command, and answer. */
  async #expect({ resp }: Command, { late }: Failure): Promise<void> {
    const reply = await late;
    if (reply === undefined) return;
    writeReply(this.begin().text(resp, "latin1"), reply).call("late");
    this.doChores();
  }
}

const probeOf = (key: string) => readCommand(new Arguments().text(key, "latin1").call("probe"));

const readCommand = (out: Output): Command => ({
  resp: out.latin1(),
  key: out.latin1(),
  isHit: out.flag(),
  isBackground: out.flag(),
});

function writeReply(args: Arguments, reply: Reply | undefined): Arguments {
  if (reply instanceof Uint8Array) return args.number(1).text(reply);
  if (reply == null) return args.number(0);
  if (typeof reply === "number") return args.number(2).number(reply);
  if (Array.isArray(reply)) return args.number(3).list(reply, (item) => writeReply(args, item));
  return args.number(FAILURES[reply.kind]).text(reply.cause);
}

/** Sleeps, but only until the signal aborts or `early` resolves. */
export function pause(
  ms: number,
  { signal, isBackground }: Partial<Job<unknown>>,
  early?: Promise<unknown>,
): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, Math.min(ms, MAX_TIMER_MS));
    if (isBackground) timer.unref();
    signal?.addEventListener("abort", wake);
    early?.then(wake);
  });
}
