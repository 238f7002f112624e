import { setTimeout as sleep } from "node:timers/promises";
import { LimiterError } from "../errors.js";
import { Call, Connection, DIAL_TIMEOUT_MS, type Server } from "./connection.js";
import { Deadline } from "./deadline.js";
import { OutageLog } from "./outage-log.js";
import type { Logger, Reply, Store } from "./store.js";

const KEEP_ALIVE_MS = 10_000;
const PROBE_PAUSE_MS = 250;

interface Pending {
  call: Call;
  reject(error: Error): void;
  reply?: Reply;
}

/** What is known of one server. Each node of a cluster has its own outages. */
interface Health {
  address: string;
  deadline: Deadline<Pending>;
  log: OutageLog;
  /** A connection has failed since the last reply. The next call dials at once. */
  isSuspect: boolean;
  /** Why the server counts as down. Calls then fail without waiting. */
  outage?: string;
  /** Resolves when the latest outage is over. */
  recovery: Promise<void>;
}

export class RedisStore implements Store {
  readonly location: string;
  #connection?: Connection;
  #keepAlive?: NodeJS.Timeout;
  #health = new Map<string, Health>();
  #dialledAt = 0;

  constructor(
    private server: Server,
    private readonly deadlineMs: number,
    private readonly logger: Logger,
  ) {
    const { host = "localhost", port = 6379, db = 0, path, sentinels, cluster } = server;
    const place = cluster ?? sentinels ?? path ?? [host, port];
    this.location = JSON.stringify([place, server.name ?? "", db]);
    // Connecting now gets a descriptor before a flood of requests can take them all.
    this.#connect();
  }

  get isCluster(): boolean {
    return this.server.cluster !== undefined;
  }

  send(command: string, args: string[]): Promise<Reply> {
    const call = new Call(command, args);
    const health = this.#healthOf(this.#connection?.nodeFor(call) ?? "");
    const { isSuspect, deadline, log, outage } = health;
    if (outage) {
      log.failed(outage);
      return Promise.reject(new LimiterError(outage, false, health.recovery));
    }
    const connection = this.#connect();
    return new Promise((resolve, reject) => {
      const pending: Pending = { call, reject };
      deadline.add(pending);
      const onReply = (reply: Reply) => {
        pending.reply = reply;
        if (!deadline.delete(pending)) return;
        health.isSuspect = false;
        // A server that is full or read-only still answers RL.USAGE.
        if (command.endsWith("HIT")) log.recovered();
        resolve(reply);
      };
      const onError = (error: Error) => {
        if (!deadline.delete(pending)) return;
        const isReply = error.name === "ReplyError";
        if (isReply && this.#followCluster(error.message, connection)) {
          if (command !== "RL.MHIT") return resolve(this.send(command, args));
          return reject(new LimiterError("CROSSSLOT"));
        }
        const cause = this.#causeOf(error, connection);
        if (isReply && connection.isReady && /^(ERR|WRONGTYPE) /.test(cause)) log.rejected(cause);
        else log.failed(cause);
        if (this.#isServing(error, connection)) return reject(new LimiterError(cause));
        if (isSuspect) this.#beginOutage(health, cause, call);
        health.isSuspect = true;
        reject(new LimiterError(cause, call.wasWritten && !isReply, health.recovery));
      };
      connection.send(call).then(onReply, onError);
    });
  }

  async close(): Promise<void> {
    const isBusy = () => [...this.#health.values()].some(({ deadline }) => deadline.pending.size);
    // A release that follows a refund is sent only once that has been answered, hence the pause.
    const patience = performance.now() + 4 * this.deadlineMs;
    do await sleep(1);
    while (isBusy() && performance.now() < patience);
    const connection = this.#connection;
    clearInterval(this.#keepAlive);
    this.#connection = this.#keepAlive = undefined;
    this.#health = new Map();
    connection?.retire();
  }

  #connect(): Connection {
    if (this.#connection?.isUsable) return this.#connection;
    const connection = new Connection(this.server, () => {
      // A server that drops each connection at once is left to the probes.
      const hasLasted = performance.now() - this.#dialledAt > PROBE_PAUSE_MS;
      if (this.#connection === connection && hasLasted) this.#connect();
    });
    this.#dialledAt = performance.now();
    this.#keepAlive ??= setInterval(() => this.#connect().keepAlive(), KEEP_ALIVE_MS).unref();
    this.#connection = connection;
    return connection;
  }

  /** A server that redirects is a node of a cluster, and has not run the command. */
  #followCluster(reply: string, connection: Connection): boolean {
    if (!/^(MOVED|ASK|CROSSSLOT) /.test(reply)) return false;
    const { host, port } = this.server;
    this.server = { cluster: [{ host, port }], ...this.server };
    connection.retire();
    return true;
  }

  #causeOf(error: Error, connection: Connection): string {
    const { message, code } = ((error.name !== "ReplyError" && connection.lastError) ||
      error) as NodeJS.ErrnoException;
    // The server quotes an unknown command's arguments, and those name a caller.
    if (/^ERR unknown command/.test(message)) return "the server has not loaded librl.so";
    return message || String(code);
  }

  #healthOf(address: string): Health {
    const known = this.#health.get(address);
    if (known) return known;
    const deadline = new Deadline<Pending>(this.deadlineMs, (pending) => {
      const cause = `no answer within ${this.deadlineMs} ms`;
      pending.call.isAbandoned = true;
      this.#beginOutage(health, cause, pending.call);
      const recovery = health.recovery.then(() => pending.reply);
      pending.reject(new LimiterError(cause, pending.call.wasWritten, recovery));
    });
    const log = new OutageLog(address ? `Redis at ${address}` : "Redis", this.logger);
    const health = { address, deadline, log, isSuspect: false, recovery: Promise.resolve() };
    this.#health.set(address, health);
    return health;
  }

  #beginOutage(health: Health, cause: string, failed: Call): void {
    if (health.outage) return;
    health.outage = cause;
    health.recovery = new Promise((resolve) => this.#probe(health, failed, resolve));
    health.log.failed(cause);
  }

  /** Asks until the server answers, or the store is closed. */
  async #probe(health: Health, failed: Call, onRecovery: () => void): Promise<void> {
    while (this.#health.get(health.address) === health) {
      if (await this.#answers(health, failed.args[0] as string)) {
        health.outage = undefined;
        health.isSuspect = false;
        return onRecovery();
      }
      await this.#connection?.refresh();
      await sleep(PROBE_PAUSE_MS, undefined, { ref: false });
    }
  }

  /** Probes with a hit that charges nothing, which needs no further right and goes by its key. */
  async #answers({ address, log }: Health, key: string): Promise<boolean> {
    const connection = this.#connect();
    const probe = connection.send(new Call("RL.HIT", [key, "1/second", "PEEK"])).then(
      () => {
        log.recovered();
        return true;
      },
      (error) => this.#isServing(error, connection),
    );
    const patienceMs = Math.max(DIAL_TIMEOUT_MS, this.deadlineMs);
    const answer = await Promise.race([probe, sleep(patienceMs, undefined, { ref: false })]);
    if (answer === undefined) connection.retire(address);
    return answer === true;
  }

  /** Whether an error came from a server that is worth asking again. Leaves one that is a replica. */
  #isServing({ name, message }: Error, connection: Connection): boolean {
    if (message.startsWith("READONLY")) connection.retire();
    return name === "ReplyError" && connection.isReady && !/^(READONLY|CLUSTERDOWN)/.test(message);
  }
}
