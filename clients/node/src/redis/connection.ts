// All that depends on ioredis. A client here is used until its connection ends and then replaced,
// never reconnected, so it has no occasion to send a command again.

import { setImmediate } from "node:timers";
import { setTimeout as sleep } from "node:timers/promises";
import keySlot from "cluster-key-slot";
import type { RedisOptions } from "ioredis";
import { Cluster, type ClusterNode, type ClusterOptions, Command, Redis } from "ioredis";

/** The options of ioredis. `cluster` lists some nodes of a cluster. */
export type Server = RedisOptions & { cluster?: ClusterNode[] };

export const DIAL_TIMEOUT_MS = 2000;

const NODE_OPTIONS = {
  retryStrategy: null,
  sentinelRetryStrategy: () => null,
  reconnectOnError: null,
  autoResendUnfulfilledCommands: false,
  // It holds commands only until the first connection is made or has failed.
  enableOfflineQueue: true,
  // These send commands that the limiter's ACL user may not have.
  enableReadyCheck: false,
  disableClientInfo: true,
  maintNotifications: "disabled",
  protocol: 2,
  replyMapping: "legacy",
  stringNumbers: false,
  failoverDetector: false,
  commandTimeout: undefined,
  connectTimeout: DIAL_TIMEOUT_MS,
  sentinelCommandTimeout: 1000,
  disconnectTimeout: 250,
  lazyConnect: true,
} satisfies RedisOptions;

const CLUSTER_OPTIONS = {
  // Above 0, a command whose connection closed is sent again. Redirects are still followed.
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  clusterRetryStrategy: null,
  enableReadyCheck: false,
  // Sockets resolve names themselves, try each address, and check certificates against the name.
  dnsLookup: (host, done) => done(null, host),
} satisfies ClusterOptions;

const LATE_REPLY_WAIT_MS = 60_000;
const BATCH_BYTES = 2048;
const PING = "*1\r\n$4\r\nPING\r\n";
const ignore = () => {};

/** A command that the core has encoded. Its bytes and its key's have one character each. */
export class Call extends Command {
  /** Once this is set, a call without a reply may have run. */
  wasWritten = false;
  /** Set once nobody waits for the reply. The command is then not written any more. */
  isAbandoned = false;

  constructor(
    private readonly resp: string,
    readonly key: string,
  ) {
    super("rl");
  }

  override getSlot(): number {
    return keySlot(Buffer.from(this.key, "latin1"));
  }

  override toWritable(socket: Redis["stream"]): string | Buffer {
    if (this.isAbandoned) return PING;
    this.wasWritten = true;
    // The calls of one turn of the event loop share a write. A busy turn makes several, so that
    // Redis works on the first calls while this process makes the next.
    if (!socket.writableCorked) {
      socket.cork();
      setImmediate(() => socket.uncork());
    } else if (socket.writableLength >= BATCH_BYTES) {
      socket.uncork();
      socket.cork();
    }
    return /[\x80-\xff]/.test(this.resp) ? Buffer.from(this.resp, "latin1") : this.resp;
  }
}

export class Connection {
  /** The cause of the last failure. ioredis doesn't pass it to the commands that fail with it. */
  lastError?: Error;
  /** Set once a call that was written to it has passed its deadline. */
  hasLateCalls = false;
  #isRetired = false;
  readonly #client: Redis | Cluster;

  /** `onLoss` is called when a connection that has worked comes to an end. */
  constructor({ cluster, ...server }: Server, onLoss: () => void) {
    const redisOptions = { ...server, ...NODE_OPTIONS };
    if (cluster) {
      const { natMap } = server;
      const client = new Cluster(cluster, { ...CLUSTER_OPTIONS, redisOptions, natMap });
      for (const node of client.nodes()) this.#adopt(node);
      this.#client = client.on("+node", (node) => this.#adopt(node)).on("error", ignore);
    } else {
      this.#client = this.#adopt(new Redis(redisOptions));
      this.#client.connect().catch(ignore);
    }
    this.#client.once("ready", () => {
      // This opens the sockets to all primaries before the first hit needs them.
      if (cluster) this.keepAlive();
      const sentinels = (server.sentinels ?? []).map((at) => this.#watch(server, at));
      this.#client.once("end", () => {
        for (const sentinel of sentinels) sentinel.disconnect();
        onLoss();
      });
    });
  }

  get isUsable(): boolean {
    return !this.#isRetired && this.#client.status !== "end";
  }

  get isCluster(): boolean {
    return this.#client instanceof Cluster;
  }

  get isReady(): boolean {
    return this.#client.status === "ready";
  }

  /** The address of the cluster's node for a call, or else nothing. */
  nodeFor(call: Call): string {
    return this.#client instanceof Cluster ? (this.#client.slots[call.getSlot()]?.[0] ?? "") : "";
  }

  send(call: Call): Promise<unknown> {
    this.#client.sendCommand(call);
    if (this.isCluster) {
      // ioredis has made `reject` follow redirects. A node that redirects has not run the call.
      const { reject } = call;
      call.reject = (error) => {
        if (/^(MOVED|ASK|TRYAGAIN) /.test(error.message)) call.wasWritten = false;
        reject.call(call, error);
      };
    }
    return call.promise;
  }

  /** Keeps a server or a firewall from closing idle sockets. */
  keepAlive(): void {
    const client = this.#client;
    for (const node of client instanceof Cluster ? client.nodes("master") : [client]) {
      node.ping().catch(ignore);
    }
  }

  /** Asks a cluster which node has which slots. */
  async refresh(): Promise<void> {
    const client = this.#client;
    if (client instanceof Cluster) await new Promise((done) => client.refreshSlotsCache(done));
  }

  /** Closes the socket to one node of a cluster, or else all. Replies on their way still arrive. */
  retire(address = ""): void {
    const client = this.#client;
    if (address && client instanceof Cluster) {
      const isIt = ({ options }: Redis) => `${options.host}:${options.port}` === address;
      client.nodes().find(isIt)?.disconnect();
    } else if (this.isUsable) {
      this.#isRetired = true;
      client.disconnect();
    }
  }

  /**
   * Retires a socket on which `probe` got no answer. A frozen server runs the calls before it when
   * it thaws, and only their replies can free their slots, so the socket stays open for those.
   */
  leaveSilent(address: string, probe: Promise<unknown>): void {
    if (this.isCluster || !this.hasLateCalls) {
      this.retire(address);
    } else if (this.isUsable) {
      this.#isRetired = true;
      const patience = sleep(LATE_REPLY_WAIT_MS, undefined, { ref: false });
      Promise.race([probe, patience]).then(() => this.#client.disconnect());
    }
  }

  #adopt(node: Redis): Redis {
    return node
      .on("connect", () => node.stream.unref())
      .on("error", (error: Error) => {
        this.lastError = error;
        // After a refused SELECT, ioredis would go on in database 0.
        if (error.name === "ReplyError") node.stream?.destroy();
      });
  }

  /**
   * A deposed master accepts hits for some seconds, so follow the sentinel's announcement.
   * The `failoverDetector` of ioredis does the same, on sockets that keep the process alive.
   */
  #watch(server: Server, address: object): Redis {
    const { sentinelUsername: username, sentinelPassword: password, sentinelTLS: tls } = server;
    const options = { port: 26379, ...address, username, password, tls };
    const sentinel = new Redis({ ...options, ...NODE_OPTIONS });
    sentinel.on("connect", () => sentinel.stream.unref()).on("error", ignore);
    sentinel.on("message", (_, text) => text.startsWith(`${server.name} `) && this.retire());
    sentinel.subscribe("+switch-master").catch(ignore);
    return sentinel;
  }
}
