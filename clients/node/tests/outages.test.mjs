import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import test from "node:test";
import { LimiterError, Rule, WaitTimeoutError } from "redis-rl";
import {
  comesTo,
  connected,
  eventually,
  freePort,
  HOST,
  inTurn,
  open,
  PATIENT,
  passed,
  program,
  relay,
  Server,
  times,
  used,
} from "./servers.mjs";

const ACL = "~rl:* +rl.hit +rl.mhit +rl.usage +rl.override +rl.ban +rl.reset +ping";

const BROKEN = {
  stopped: [async () => `redis://${HOST}:${await freePort()}`, /ECONNREFUSED/],
  full: [async (t) => (await Server.start(t, "maxmemory 1")).url, /OOM/],
  "asking for a password": [async (t) => (await Server.start(t, "requirepass a")).url, /NOAUTH/],
  "given a wrong password": [
    async (t) => (await Server.start(t, "requirepass a")).url.replace("//", "//:b@"),
    /WRONGPASS/,
  ],
  "without the module": [
    async (t) => (await Server.start(t, "", { module: false })).url,
    /librl\.so/,
  ],
  "refusing the database": [
    async (t) => `${(await Server.start(t, "databases 1")).url}/3`,
    /DB index/,
  ],
};

for (const [how, [urlOf, cause]] of Object.entries(BROKEN)) {
  test(`with Redis ${how}, the outage policy decides and the log says why`, async (t) => {
    const url = await urlOf(t);
    for (const [onError, passes] of [
      [undefined, 2],
      ["allow", 5],
      [" Deny", 0],
    ]) {
      const limiter = open(t, url, { ...PATIENT, onError });
      const decisions = await inTurn(5, () => limiter.hit("ann", "2/hour"));
      assert.equal(passed(decisions), passes);
      assert.ok(decisions.every(({ degraded }) => degraded));
      await assert.rejects(
        limiter.usage("ann").then(() => limiter.ban("ann", { durationMs: 1 })),
        LimiterError,
      );
      assert.match(limiter.log[0], cause);
      assert.ok(
        limiter.log.length <= 2 && !limiter.log.join().includes("ann"),
        limiter.log.join("\n"),
      );
    }
  });
}

test("a flapping server gets few lines, and reset clears the local counts too", async (t) => {
  const { url, admin } = await Server.start(t);
  const limiter = open(t, url, PATIENT);
  const hitWith = (maxmemory, who = "a") =>
    admin.config("SET", "maxmemory", maxmemory).then(() => limiter.hit(who, "1/hour"));
  await inTurn(20, (i) => hitWith(1 - (i % 2), i || "a"));
  assert.deepEqual(
    limiter.log.map((line) => /OOM|is back/.exec(line)[0]),
    Array(5).fill(["OOM", "is back"]).flat(),
  );
  assert.equal((await hitWith(1)).allowed, false);
  await limiter.reset("a");
  assert.equal((await hitWith(1)).allowed, true);
});

test("rules may have their own outage policies", async (t) => {
  const limiter = open(t, `redis://${HOST}:${await freePort()}`);
  const [allow, deny] = ["allow", "deny"].map((onError) => new Rule("1/day", { onError }));
  assert.equal((await limiter.hit("a", ["2/hour", deny])).allowed, false);
  assert.equal(passed(await inTurn(3, () => limiter.hit("a", ["2/hour", allow]))), 2);
  assert.ok((await limiter.hit("b", new Rule("1/day shadow", { onError: "deny" }))).allowed);
});

test("a frozen Redis: the deadline holds, nothing is sent twice, and limiting resumes", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, { deadlineMs: 1000 });
  await connected(limiter);
  server.freeze();
  const inFlight = await times(3, () => limiter.hit("a", "10/hour"));
  assert.ok(inFlight.every(({ degraded }) => degraded));
  // A call that waited for anything would lose this race.
  const late = new Promise(setImmediate);
  const local = await Promise.race([limiter.hit("a", "10/hour"), late]);
  assert.equal(local.remaining, 6);
  server.resume();
  await connected(limiter);
  assert.ok(await limiter.refund(local));
  assert.deepEqual(await used(limiter, "a"), [3]);
  assert.match(limiter.log.at(-2), /unavailable.*no answer within 1000 ms/);
  assert.match(limiter.log.at(-1), /is back/);
});

test("a blocked event loop is no outage", async (t) => {
  const limiter = open(t, (await Server.start(t)).url, { deadlineMs: 500 });
  await connected(limiter);
  const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700);
  const decisions = times(20, () => limiter.hit("a", "5/hour"));
  block();
  await new Promise(setImmediate);
  block();
  assert.ok((await decisions).every(({ degraded }) => !degraded));
  assert.equal(passed(await decisions), 5);
});

test("a hit whose reply is lost is not sent again, and the next call redials", async (t) => {
  const { url, onReply } = await relay(t, (await Server.start(t)).port);
  const limiter = open(t, url, PATIENT);
  const first = await limiter.hit("a", "100/hour");
  onReply((near) => near.destroy());
  assert.ok((await limiter.hit("a", "100/hour")).degraded);
  assert.deepEqual(await used(limiter, "a"), [2]);
  onReply((near) => near.destroy());
  assert.equal(await limiter.settle(first, 10), false);
  assert.equal(await limiter.settle(first, 10), false);
  assert.deepEqual(await used(limiter, "a"), [11]);
});

test("a connection that closes during a keep-alive PING is replaced", async (t) => {
  t.mock.timers.enable({ apis: ["setInterval"] });
  let pings = 0;
  const { port } = await Server.start(t);
  const { url, onReply } = await relay(t, port, (request) => request.includes("ping") && pings++);
  const limiter = open(t, url, PATIENT);
  await connected(limiter);
  onReply((near) => near.destroy());
  await eventually(() => {
    t.mock.timers.tick(10_000);
    return pings > 3 && limiter.peek("a", "9/hour").then(({ degraded }) => !degraded);
  });
  assert.equal((await limiter.hit("a", "9/hour")).degraded, false);
});

test("a connection that stays silent for good is replaced", async (t) => {
  const { url, onReply } = await relay(t, (await Server.start(t)).port);
  const limiter = open(t, url);
  await connected(limiter);
  onReply(() => {});
  assert.ok((await limiter.hit("a", "5/hour")).degraded);
  await connected(limiter);
});

test("a hit that was given up before the connection stood is never sent", async (t) => {
  const server = await Server.start(t, "requirepass a");
  server.freeze();
  const limiter = open(t, server.url.replace("//", "//:a@"));
  assert.ok((await limiter.hit("a", "5/hour")).degraded);
  server.resume();
  await connected(limiter);
  assert.deepEqual(await used(limiter, "a"), []);
});

test("a settlement that was not sent is kept, and a wait outlasts the outage", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, { ...PATIENT, onError: "allow" });
  const decision = await limiter.hit("a", "100/hour");
  await server.admin.save();
  await server.stop();
  await limiter.peek("a", "1/second");
  assert.equal(await limiter.settle(decision, 40), true);
  await assert.rejects(limiter.wait("b", "1/hour", { timeoutMs: 30 }), WaitTimeoutError);
  const waiting = limiter.wait("b", "1/hour");
  await server.start();
  assert.equal((await waiting).degraded, false);
  assert.equal(await limiter.settle(decision, 40), false);
  await comesTo(limiter, "a", [40]);
});

test("the limit holds when Redis takes no more clients, and after it drops ours", async (t) => {
  const server = await Server.start(t, "maxclients 2");
  const limiter = open(t, server.url, PATIENT);
  await connected(limiter);
  await server.admin.client("KILL", "TYPE", "normal");
  await eventually(async () => !(await limiter.peek("a", "1/second")).degraded);
  const decisions = await times(1000, () => limiter.hit("a", "100/hour"));
  assert.equal(passed(decisions), 100);
  assert.ok(decisions.every(({ degraded }) => !degraded));
});

test("the documented ACL is enough, also with a connection name", async (t) => {
  const { port } = await Server.start(t, `user app on >p ${ACL}`);
  const login = { host: HOST, port, username: "app", password: "p", connectionName: "web" };
  const limiter = open(t, login, PATIENT);
  assert.equal(
    passed(
      await times(3, () =>
        limiter.hit([
          ["a", "2/hour"],
          ["b", "9/hour"],
        ]),
      ),
    ),
    2,
  );
  assert.deepEqual(await used(limiter, "b"), [2]);
  assert.deepEqual(limiter.log, []);
});

test("a Unix socket", async (t) => {
  const { folder } = await Server.start(t, "unixsocket redis.sock");
  const limiter = open(t, `unix://${join(folder, "redis.sock")}`, PATIENT);
  assert.equal((await limiter.hit("a", "2/hour")).degraded, false);
});

test("a process ends by itself once its calls are answered, also in an outage", async (t) => {
  const server = await Server.start(t);
  const hit = 'limiter.hit("a", "9/hour; 1 concurrent").then((d) => console.log(d.degraded))';
  assert.equal(await program(server.url, 20_000, ""), "");
  assert.equal(await program(server.url, 20_000, hit), "false");
  server.freeze();
  assert.equal(await program(server.url, 250, hit), "true");
  await server.stop();
  assert.equal(
    await program(server.url, 250, `${hit}.then(() => limiter.hit("a", "1/s"))`),
    "true",
  );
});

test("the limit holds in a process that is out of descriptors", async (t) => {
  const code = `setImmediate(async () => {
    try { for (;;) require("fs").openSync("/dev/null"); } catch {}
    const all = await Promise.all(Array.from({ length: 50 }, () => limiter.hit("a", "5/hour")));
    require("fs").writeSync(1, all.filter((d) => d.allowed && !d.degraded).length + "");
  })`;
  assert.equal(await program((await Server.start(t)).url, 20_000, code), "5");
});

test("a host name whose first address never answers", async (t) => {
  const server = await Server.start(t);
  // A stopped listener with a full backlog drops the packets of further connections.
  const hole = `require("net").createServer().listen({ host: "127.0.0.2", port: ${server.port}, backlog: 1 },
    () => { require("fs").writeSync(1, "ready"); process.kill(process.pid, "SIGSTOP"); })`;
  const child = execFile(process.execPath, ["-e", hole]);
  t.after(() => child.kill("SIGKILL"));
  await once(child.stdout, "data");
  const fillers = [1, 2, 3, 4].map(() => connect(server.port, "127.0.0.2").on("error", () => {}));
  t.after(() => fillers.map((socket) => socket.destroy()));
  const addresses = ["127.0.0.2", HOST].map((address) => ({ address, family: 4 }));
  t.mock.method((await import("node:dns")).default, "lookup", (_, __, done) =>
    done(null, addresses),
  );
  await connected(open(t, `redis://two.invalid:${server.port}`));
});

test("a stall leaves no slot taken, and no charge for a hit that did not go ahead", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, { deadlineMs: 1000 });
  const rules = "5/hour; 1 concurrent lease 1h";
  await connected(limiter);
  const held = await limiter.wait("released", rules);
  server.freeze();
  const waiting = limiter.acquire("waited", rules, { timeoutMs: 30_000 }, () => "done");
  const refusing = [new Rule("5/hour", { onError: "deny" }), "1 concurrent"];
  const hits = await Promise.all([limiter.hit("passed", rules), limiter.hit("refused", refusing)]);
  assert.deepEqual([hits[0].allowed, hits[1].allowed], [true, false]);
  assert.equal(await limiter.release(held), true);
  server.resume();
  assert.equal(await waiting, "done");
  // That is the hourly rule, since a slot that stayed taken would be listed too.
  for (const who of ["waited", "passed", "released"]) await comesTo(limiter, who, [1]);
  await comesTo(limiter, "refused", []);
});
