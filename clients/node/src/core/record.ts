import { LimiterError } from "../errors.js";
import { IS_DONE, type Runner } from "./runner.js";
import type { Arguments, Output } from "./wire.js";

type Amendment = "settle" | "refund" | "giveBack" | "takeBack" | "renew" | "release";

const LONGEST_RENEWAL_MS = 60_000;

/** All that one request, or one call, has been charged. Only the core reads its bytes. */
export class RequestRecord {
  bytes?: string;
  /** The number of its decisions. */
  length = 0;
  /** The limiters that have a decision in it. */
  readonly runners: Runner[] = [];
  /** How often its slots need renewing. Null if it holds none. */
  #renewalMs: number | null = null;
  #renewal?: NodeJS.Timeout;

  /** Takes the record that a limiter has added a decision to. */
  read(out: Output, runner: Runner): void {
    this.#renewalMs = out.maybeNumber();
    this.bytes = out.latin1();
    this.length++;
    if (!this.runners.includes(runner)) this.runners.push(runner);
  }

  get holdsSlots(): boolean {
    return this.#renewalMs !== null;
  }

  /** True if there was something to do, and Redis has done it or is sure to be sent it. */
  async amend(how: Amendment, write?: (args: Arguments) => unknown): Promise<boolean> {
    if (how === "release" || how === "refund" || how === "takeBack") {
      this.stopRenewing();
      this.#renewalMs = null;
    }
    const jobs = this.runners.map((runner) => {
      const args = runner.begin().text(this.bytes, "latin1").text(how);
      write?.(args);
      const out = args.call("amend");
      this.bytes = out.latin1();
      return runner.run(out, IS_DONE);
    });
    try {
      return jobs.length === 1
        ? await (jobs[0] as Promise<boolean>)
        : (await Promise.all(jobs)).includes(true);
    } catch (error) {
      if (error instanceof LimiterError) return false;
      throw error;
    }
  }

  /** For work that nobody waits for. */
  amendSoon(how: Amendment, write?: (args: Arguments) => unknown): void {
    this.amend(how, write).catch(this.runners[0]?.logError);
  }

  keepRenewing(): void {
    if (this.#renewalMs === null) return;
    this.stopRenewing();
    const everyMs = Math.min(this.#renewalMs, LONGEST_RENEWAL_MS);
    this.#renewal = setInterval(() => this.amendSoon("renew"), everyMs).unref();
  }

  stopRenewing(): void {
    clearInterval(this.#renewal);
  }
}
