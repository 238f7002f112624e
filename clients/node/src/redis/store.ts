import { setTimeout as sleep } from "node:timers/promises";
import { Call, Connection, DIAL_TIMEOUT_MS, type Server } from "./connection.js";
import { Deadline } from "./deadline.js";
import { type Logger, OutageLog } from "./outage-log.js";

const KEEP_ALIVE_MS = 10_000;
const PROBE_PAUSE_MS = 250;
const NO_MODULE =
  "ERR unknown command: the server has not loaded librl.so, or is a Sentinel and needs redis+sentinel://";

/** A command of the core. `resp` and `key` are bytes, one character for each. */
export interface Command {
  resp: string;
  key: string;
  /** It asks for leave, so the core wants its reply even after the deadline. */
  isHit: boolean;
  /** An error in reply to it is no outage. */
  isBackground: boolean;
}

export class Failure {
  /**
   * After the server's `error`, or `notRun`, the command has certainly changed nothing. One that is
   * `lost` may have run, and `late` resolves with its reply if that still comes.
   */
  constructor(
    readonly kind: "error" | "notRun" | "lost",
    readonly cause: string,
    readonly late?: Promise<Reply | undefined>,
  ) {}
}

export type Reply = Uint8Array | number | Reply[] | Failure;

interface Pending {
  call: Call;
  connection: Connection;
  resolve(reply: Reply): void;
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
}

/** Sends each command at most once, and knows which servers are down. */
export class RedisStore {
  /** Equal for stores that hold the same counts. */
  readonly location: string;
  #connection?: Connection;
  #keepAlive?: NodeJS.Timeout;
  #health = new Map<string, Health>();
  #dialledAt = 0;
  #probeOf!: (key: string) => Command;

  constructor(
    private server: Server,
    private readonly deadlineMs: number,
    private readonly logger: Logger,
  ) {
    const { host = "localhost", port = 6379, db = 0, path, sentinels, cluster } = server;
    const place = cluster ?? sentinels ?? path ?? [host, port];
    this.location = JSON.stringify([place, server.name ?? "", db]);
  }

  /** `probeOf` makes a command that changes nothing, for the server of a key. */
  open(probeOf: (key: string) => Command): void {
    this.#probeOf = probeOf;
    this.#connect();
  }

  get isCluster(): boolean {
    return this.server.cluster !== undefined;
  }

  send(command: Command): Promise<Reply> {
    const call = new Call(command.resp, command.key);
    const health = this.#healthOf(this.#connection?.nodeFor(call) ?? "");
    const { isSuspect, deadline, log, outage } = health;
    if (outage) {
      log.failed(outage);
      return Promise.resolve(new Failure("notRun", outage));
    }
    const connection = this.#connect();
    return new Promise((resolve) => {
      const pending: Pending = { call, connection, resolve };
      deadline.add(pending);
      const onReply = (reply: unknown) => {
        if (!deadline.delete(pending)) return;
        health.isSuspect = false;
        // A server that is full or read-only still answers other commands.
        if (command.isHit) log.recovered();
        resolve(reply as Reply);
      };
      const onError = (error: Error) => {
        if (!deadline.delete(pending)) return;
        const isReply = error.name === "ReplyError";
        const cause = this.#causeOf(error, connection);
        // An error in the handshake fails the calls that were waiting to be written.
        const failure = new Failure(
          !call.wasWritten ? "notRun" : isReply ? "error" : "lost",
          cause,
        );
        if (isReply && /^(MOVED|ASK|CROSSSLOT) /.test(cause)) {
          this.#followCluster(connection);
          return resolve(cause.startsWith("CROSSSLOT") ? failure : this.send(command));
        }
        const isServing = this.#isServing(error, connection);
        if (!isServing || !command.isBackground) {
          if (isServing && /^(ERR (?!unknown command)|WRONGTYPE)/.test(cause)) log.rejected(cause);
          else log.failed(cause);
        }
        if (!isServing) {
          if (isSuspect) this.#beginOutage(health, cause, call);
          health.isSuspect = true;
        }
        resolve(failure);
      };
      connection.send(call).then(onReply, onError);
    });
  }

  /** Waits for the calls in flight. */
  async drain(): Promise<void> {
    const isBusy = () => [...this.#health.values()].some(({ deadline }) => deadline.pending.size);
    // A release that follows a refund is sent only once that has been answered, hence the pause.
    const patience = performance.now() + 4 * this.deadlineMs;
    do await sleep(1);
    while (isBusy() && performance.now() < patience);
  }

  async close(): Promise<void> {
    await this.drain();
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
  #followCluster(connection: Connection): void {
    if (connection.isCluster) return;
    const { host, port } = this.server;
    this.server = { cluster: [{ host, port }], ...this.server };
    connection.retire();
  }

  #causeOf(error: Error, connection: Connection): string {
    const { message, code } = ((error.name !== "ReplyError" && connection.lastError) ||
      error) as NodeJS.ErrnoException;
    // The server quotes an unknown command's arguments, and those name a caller.
    if (/^ERR unknown command/.test(message)) return NO_MODULE;
    return message || String(code);
  }

  #healthOf(address: string): Health {
    const known = this.#health.get(address);
    if (known) return known;
    const deadline = new Deadline<Pending>(this.deadlineMs, ({ call, connection, resolve }) => {
      const cause = `no answer within ${this.deadlineMs} ms`;
      call.isAbandoned = true;
      this.#beginOutage(health, cause, call);
      if (!call.wasWritten) return resolve(new Failure("notRun", cause));
      connection.hasLateCalls = true;
      resolve(
        new Failure(
          "lost",
          cause,
          call.promise.catch(() => undefined),
        ),
      );
    });
    const log = new OutageLog(address ? `Redis at ${address}` : "Redis", this.logger);
    const health = { address, deadline, log, isSuspect: false };
    this.#health.set(address, health);
    return health;
  }

  #beginOutage(health: Health, cause: string, failed: Call): void {
    if (health.outage) return;
    health.outage = cause;
    this.#probe(health, failed.key);
    health.log.failed(cause);
  }

  /** Asks until the server answers, or the store is closed. */
  async #probe(health: Health, key: string): Promise<void> {
    while (this.#health.get(health.address) === health) {
      if (await this.#answers(health, key)) {
        health.outage = undefined;
        health.isSuspect = false;
        return;
      }
      await this.#connection?.refresh();
      await sleep(PROBE_PAUSE_MS, undefined, { ref: false });
    }
  }

  async #answers({ address, log }: Health, key: string): Promise<boolean> {
    const connection = this.#connect();
    const probe = connection.send(new Call(this.#probeOf(key).resp, key)).then(
      () => {
        log.recovered();
        return true;
      },
      (error) => this.#isServing(error, connection),
    );
    const patienceMs = Math.max(DIAL_TIMEOUT_MS, this.deadlineMs);
    const answer = await Promise.race([probe, sleep(patienceMs, undefined, { ref: false })]);
    if (answer === undefined) connection.leaveSilent(address, probe);
    return answer === true;
  }

  /** Whether an error came from a server that is worth asking again. Leaves one that is a replica. */
  #isServing({ name, message }: Error, connection: Connection): boolean {
    if (message.startsWith("READONLY")) connection.retire();
    return name === "ReplyError" && connection.isReady && !/^(READONLY|CLUSTERDOWN)/.test(message);
  }
}
