// A private authority, and servers that ask for a client's certificate and have only a name in theirs.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";
import { Limiter } from "redis-rl";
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
  Server,
  times,
} from "./servers.mjs";

const folder = mkdtempSync(join(tmpdir(), "rl-node-"));
test.after(() => rmSync(folder, { recursive: true }));
const openssl = (line) =>
  execFileSync("openssl", line.split(" "), { cwd: folder, stdio: "ignore" });
const NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
writeFileSync(join(folder, "name.cnf"), "subjectAltName=DNS:localhost");
openssl(`req -x509 ${NEW_KEY} -subj /CN=authority -keyout ca.key -out ca.pem`);
openssl(`req ${NEW_KEY} -subj /CN=rl -keyout key.pem -out request.pem`);
openssl(
  "x509 -req -in request.pem -CA ca.pem -CAkey ca.key -set_serial 1 -extfile name.cnf -out cert.pem",
);
const [ca, cert, key] = ["ca", "cert", "key"].map((name) => join(folder, `${name}.pem`));
const QUERY = `?ssl_ca_certs=${ca}&ssl_certfile=${cert}&ssl_keyfile=${key}`;

async function start(t, config = "", options = {}) {
  const tlsPort = await freeNodePort();
  const files = `tls-ca-cert-file ${ca}\ntls-cert-file ${cert}\ntls-key-file ${key}`;
  const all = `tls-port ${tlsPort}\n${files}\ntls-replication yes\n${config}`;
  return Object.assign(await Server.start(t, all, options), { tlsPort });
}

test("one server", async (t) => {
  const { tlsPort } = await start(t);
  const [byName, byAddress] = ["localhost", HOST].map((host) => `rediss://${host}:${tlsPort}`);
  const tls = { ca: readFileSync(ca), cert: readFileSync(cert), key: readFileSync(key) };
  for (const server of [
    byName + QUERY,
    `${byAddress}${QUERY}&ssl_check_hostname=false`,
    { host: "localhost", port: tlsPort, tls },
  ]) {
    assert.equal((await open(t, server, PATIENT).hit("a", "9/hour")).degraded, false);
  }
  for (const [url, cause] of [
    [byName, /self.signed/],
    [byAddress + QUERY, /does not match/],
    [`${byName}?ssl_ca_certs=${ca}`, /certificate required|ECONNRESET|EPIPE/],
  ]) {
    const limiter = open(t, url, PATIENT);
    assert.ok((await limiter.hit("a", "9/hour")).degraded);
    assert.match(limiter.log[0], cause);
  }
  assert.throws(() => Limiter.fromUrl(`${byName}?ssl_ca_certs=${ca}.absent`), /ENOENT.*absent/);
});

test("a Sentinel failover, with a dead Sentinel, a user and a database", async (t) => {
  const user = "user app on >p@ss ~rl:* +rl.hit +rl.usage +rl.ban +select +ping";
  const primary = await start(t, user);
  const replica = await start(t, `${user}\nreplicaof ${HOST} ${primary.tlsPort}`);
  await eventually(async () =>
    (await replica.admin.info("replication")).includes("link_status:up"),
  );
  const sentinel = await start(t, `sentinel monitor main ${HOST} ${primary.tlsPort} 1`, {
    sentinel: true,
  });
  const hosts = `localhost:${await freePort()},localhost:${sentinel.tlsPort}`;
  const limiter = open(t, `rediss+sentinel://app:p%40ss@${hosts}/main/2${QUERY}`, PATIENT);
  await limiter.hit("a", "9/hour", { cost: 4 });
  await limiter.ban("banned", { durationMs: 600_000 });
  await eventually(async () => (await replica.admin.info("keyspace")).includes("db2:keys=2"));
  await eventually(() => sentinel.admin.call("SENTINEL", "FAILOVER", "main").catch(() => false));
  await eventually(async () => (await limiter.peek("a", "9/hour")) && replica.calls("rl.hit"));
  await primary.stop();
  await comesTo(limiter, "a", [4]);
  const { allowed, degraded } = await limiter.hit("banned", "9/hour");
  assert.deepEqual([allowed, degraded], [false, false]);

  const mistaken = open(t, sentinel.url, PATIENT);
  await mistaken.hit("a", "9/hour");
  assert.match(mistaken.log[0], /is a Sentinel/);
});

test("a cluster whose first seed is dead", async (t) => {
  const nodes = await inTurn(2, () => start(t, "cluster-enabled yes\ntls-cluster yes"));
  for (const [i, { admin }] of nodes.entries()) {
    await admin.cluster("ADDSLOTS", [...Array(16384).keys()].slice(i * 8192, (i + 1) * 8192));
  }
  await nodes[0].admin.cluster("MEET", HOST, nodes[1].tlsPort);
  for (const { admin } of nodes) {
    await eventually(async () => /state:ok.*assigned:16384/s.test(await admin.cluster("INFO")));
  }
  const limiter = open(
    t,
    `rediss://localhost:${await freePort()},localhost:${nodes[0].tlsPort}${QUERY}`,
    PATIENT,
  );
  await connected(limiter);
  const decisions = await times(60, (i) => limiter.hit(i % 20, "2/hour"));
  assert.deepEqual([passed(decisions), decisions.some(({ degraded }) => degraded)], [40, false]);
  for (const { admin } of nodes) assert.ok(await admin.dbsize());
});
