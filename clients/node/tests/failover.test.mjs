import assert from "node:assert/strict";
import test from "node:test";
import {
  comesTo,
  connected,
  eventually,
  freeNodePort,
  freePort,
  HOST,
  inTurn,
  open,
  PATIENT,
  passed,
  program,
  Server,
  times,
  used,
} from "./servers.mjs";

const QUOTA = "1000/year quota";
const ONE_HIT = 'limiter.hit("once", "9/hour").then((d) => console.log(d.degraded))';

const isReplicating = async ({ admin }) =>
  (await admin.info("replication")).includes("link_status:up");
const replicated = (primary, replica) =>
  eventually(async () => (await replica.admin.dbsize()) === (await primary.admin.dbsize()));

/** Three primaries, and a replica of the first. */
async function cluster(t) {
  const nodes = await inTurn(4, async () => {
    const config =
      "cluster-enabled yes\ncluster-node-timeout 60000\ncluster-require-full-coverage no";
    const node = await Server.start(t, config, { port: await freeNodePort() });
    return Object.assign(node, { id: await node.admin.cluster("MYID") });
  });
  for (const [i, { admin }] of nodes.slice(0, 3).entries()) {
    await admin.cluster("ADDSLOTS", [...Array(16384).keys()].slice(i * 5462, (i + 1) * 5462));
    await admin.cluster("SET-CONFIG-EPOCH", i + 1);
  }
  for (const [i, { admin }] of nodes.entries()) {
    for (const other of nodes.slice(0, i)) await admin.cluster("MEET", HOST, other.port);
  }
  await eventually(() => nodes[3].admin.cluster("REPLICATE", nodes[0].id).catch(() => false));
  for (const { admin } of nodes) {
    await eventually(async () => /state:ok.*assigned:16384/s.test(await admin.cluster("INFO")));
  }
  await eventually(() => isReplicating(nodes[3]));
  return nodes;
}

test("a cluster", async (t) => {
  const nodes = await cluster(t);
  const slotOf = (who) => nodes[1].admin.cluster("KEYSLOT", `rl:{id:${who}}`);
  let serial = 0;
  const callerOn = (node) =>
    eventually(
      async () => Math.floor((await slotOf(`c${++serial}`)) / 5462) === node && `c${serial}`,
    );
  const seeds = { cluster: [{ host: HOST, port: nodes[1].port }] };

  await t.test("any node's URL reaches every slot", async (t) => {
    const limiter = open(t, nodes[1].url, PATIENT);
    const decisions = await times(90, (i) => limiter.hit(`u${i % 30}`, "2/hour"));
    assert.equal(passed(decisions), 60);
    assert.deepEqual(limiter.log, []);
  });

  await t.test("a process ends by itself", async () => {
    assert.equal(await program(seeds, 20_000, ONE_HIT), "false");
  });

  await t.test("a denial on one node refunds what another charged", async (t) => {
    const limiter = open(t, nodes[1].url, PATIENT);
    const [a, b] = [await callerOn(0), await callerOn(2)];
    const decisions = await inTurn(4, () =>
      limiter.hit([
        [a, "9/hour; 9 concurrent"],
        [b, "2/hour"],
      ]),
    );
    assert.equal(passed(decisions), 2);
    assert.deepEqual(await used(limiter, a), [2, 2]);
    assert.ok(await limiter.settle(decisions[0], 3));
    assert.deepEqual(await used(limiter, b), [4]);
    assert.deepEqual(limiter.log, []);
  });

  await t.test("a count follows its slot to another node", async (t) => {
    const limiter = open(t, seeds, PATIENT);
    const who = await callerOn(1);
    const [slot, from, to] = [await slotOf(who), nodes[1], nodes[2]];
    const remaining = async () => (await limiter.hit(who, "9/hour")).remaining;
    assert.equal(await remaining(), 8);
    await to.admin.cluster("SETSLOT", slot, "IMPORTING", from.id);
    await from.admin.cluster("SETSLOT", slot, "MIGRATING", to.id);
    await from.admin.migrate(HOST, to.port, `rl:{id:${who}}`, 0, 20_000);
    assert.equal(await remaining(), 7);
    for (const { admin } of [to, from]) await admin.cluster("SETSLOT", slot, "NODE", to.id);
    assert.equal(await remaining(), 6);
  });

  await t.test("a hit is not sent again when its connection closes", async (t) => {
    const limiter = open(t, seeds, PATIENT);
    const who = await callerOn(2);
    await connected(limiter, who);
    const { admin } = nodes[2];
    await admin.client("PAUSE", 60_000, "WRITE");
    const decision = limiter.hit(who, "9/hour");
    await eventually(async () => (await admin.info("clients")).includes("blocked_clients:1"));
    await admin.client("KILL", "TYPE", "normal");
    await admin.client("UNPAUSE");
    assert.ok((await decision).degraded);
    await connected(limiter, who);
    assert.deepEqual(await used(limiter, who), []);
  });

  await t.test(
    "a frozen node affects only its slots, and its replica takes over the counts",
    async (t) => {
      const limiter = open(t, seeds, { deadlineMs: 1000 });
      const [lost, safe] = [await callerOn(0), await callerOn(2)];
      for (const who of [lost, safe]) await connected(limiter, who);
      await limiter.hit(lost, "9/hour", { cost: 4 });
      await replicated(nodes[0], nodes[3]);
      nodes[0].freeze();
      assert.ok((await limiter.hit(lost, "9/hour")).degraded);
      assert.equal((await limiter.hit(safe, "9/hour")).degraded, false);
      await nodes[3].admin.cluster("FAILOVER", "TAKEOVER");
      await connected(limiter, lost);
      assert.deepEqual(await used(limiter, lost), [4]);
      await eventually(() => /is back/.test(limiter.log.at(-1)));
    },
  );

  await t.test("a killed node that comes back is used again", async (t) => {
    const limiter = open(t, seeds, PATIENT);
    const who = await callerOn(2);
    await connected(limiter, who);
    await nodes[2].stop();
    assert.equal(passed(await inTurn(5, () => limiter.hit(who, "2/hour"))), 2);
    await nodes[2].start();
    await connected(limiter, who);
    assert.equal((await limiter.hit(who, "2/hour")).remaining, 1);
  });

  await t.test("what one node is owed waits for it, and delays no other", async (t) => {
    const limiter = open(t, seeds, PATIENT);
    const [lost, safe] = [await callerOn(2), await callerOn(1)];
    for (const who of [lost, safe]) await connected(limiter, who);
    await nodes[2].stop();
    await limiter.peek(lost, QUOTA);
    const decisions = await inTurn(6, (i) => limiter.hit(i % 2 ? lost : safe, QUOTA));
    assert.deepEqual(
      decisions.map(({ degraded }) => degraded),
      [false, true, false, true, false, true],
    );
    await nodes[2].start();
    await comesTo(limiter, lost, [3]);
    await limiter.close();
    assert.deepEqual([await used(limiter, lost), await used(limiter, safe)], [[3], [3]]);
  });

  await t.test("a hit that is redirected to a dead node is owed", async (t) => {
    const limiter = open(t, seeds, PATIENT);
    const who = await callerOn(1);
    await connected(limiter, who);
    const slot = await slotOf(who);
    for (const { admin } of [nodes[2], nodes[1]])
      await admin.cluster("SETSLOT", slot, "NODE", nodes[2].id);
    await nodes[2].stop();
    await limiter.peek(await callerOn(1), QUOTA);
    assert.ok((await limiter.hit(who, QUOTA)).degraded);
    await nodes[2].start();
    await comesTo(limiter, who, [1]);
  });
});

test("Sentinel: the limiter follows a planned failover, and one after a crash", async (t) => {
  const first = await Server.start(t);
  const replicas = await inTurn(2, (i) =>
    Server.start(t, `replicaof ${HOST} ${first.port}\nreplica-priority ${i + 1}`),
  );
  for (const replica of replicas) await eventually(() => isReplicating(replica));
  const monitor = `sentinel monitor main ${HOST} ${first.port} 1`;
  const sentinel = await Server.start(t, monitor, { sentinel: true });
  const sentinels = [await freePort(), sentinel.port].map((port) => ({ host: HOST, port }));
  const limiter = open(t, { sentinels, name: "main" }, PATIENT);
  const failOver = () =>
    eventually(() => sentinel.admin.call("SENTINEL", "FAILOVER", "main").catch(() => false));
  const reaches = (server) =>
    eventually(async () => (await limiter.peek("a", "9/hour")) && server.calls("rl.hit"));

  assert.equal(await program({ sentinels, name: "main" }, 20_000, ONE_HIT), "false");
  await connected(limiter);
  await limiter.hit("a", "9/hour", { cost: 4 });
  for (const replica of replicas) await replicated(first, replica);
  await failOver();
  await reaches(replicas[0]);
  assert.equal((await first.admin.role())[0], "master", "it did not wait for the demotion");
  assert.deepEqual(limiter.log, []);

  await first.stop();
  await replicas[0].stop();
  assert.ok((await inTurn(3, () => limiter.hit("a", "9/hour"))).every(({ degraded }) => degraded));
  await limiter.hit("billed", QUOTA, { cost: 7 });
  await failOver();
  await connected(limiter);
  await comesTo(limiter, "billed", [7]);
  assert.deepEqual(await used(limiter, "a"), [4]);
  assert.match(limiter.log.at(-1), /is back/);
});
