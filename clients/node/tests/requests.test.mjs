// The vectors that all clients share, for identities, addresses and responses.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { Decision, Identity, Limiter, Rule, Verdict } from "redis-rl";
import { clientFinder } from "../dist/http/address.js";
import { Exchange } from "../dist/http/exchange.js";
import { Guard, routeScope } from "../dist/http/guard.js";
import { jsonRefusal, render, writeLimitHeaders } from "../dist/http/response.js";
import { sha256 } from "../dist/identity.js";

const vectors = JSON.parse(readFileSync(new URL("../../vectors/requests.json", import.meta.url)));

function written(headers, style, verdict, nowMs) {
  const access = {
    getHeader: (name) => headers.get(name),
    setHeader: (name, value) => headers.set(name, value),
    removeHeader: (name) => headers.delete(name),
  };
  writeLimitHeaders(access, style, verdict, nowMs);
  return Object.fromEntries(headers);
}

const CAUSES = {
  allow: [[1, 5, 0, 0, 5], "policy"],
  deny: [[0, 0, 1000, 1000, 5], "policy"],
  cost: [[0, 0, -1, -1, 5], "cost"],
  missing: [[0, 0, -1, -1, 5], "missing"],
};

const CHECKS = {
  identities: (v) => assert.equal(new Identity(v.kind, v.value).text, v.identity),
  names: (v) => assert.equal(new Rule("1/s", { name: v.text }).label, v.fitted),
  scopes: (v) => assert.equal(new Rule("1/s", { scope: v.text }).text, `1/s on ${v.fitted}`),
  routes: (v) => assert.equal(routeScope(v.method, v.template ?? undefined), v.scope),

  keys({ prefix, kind, value, key }) {
    assert.equal(Limiter.fromUrl("memory://", { prefix }).keyOf(new Identity(kind, value)), key);
  },

  paths({ path, normal }) {
    assert.equal(
      new Identity("path", path).text.slice(5),
      new Identity("id", normal).text.slice(3),
    );
  },

  authorization({ value, normal }) {
    assert.equal(
      new Identity("header.authorization", value).text.split("#")[1],
      sha256(normal).slice(0, 32),
    );
  },

  async exemptions({ exempt, path, is_exempt }) {
    const guard = new Guard({ limiter: Limiter.fromUrl("memory://"), rules: "0/s", exempt });
    const request = { method: "GET", url: path };
    const exchange = Object.assign(new Exchange(request, "192.0.2.1"), { header() {} });
    assert.equal((await guard.admit(exchange)) === undefined, is_exempt);
  },

  addresses(v) {
    const log = [];
    const options = {
      trustedProxies: v.trusted_proxies,
      trustedHops: v.trusted_hops,
      addressHeader: v.address_header,
      ipv6Prefix: v.ipv6_prefix,
    };
    const find = clientFinder(options, (_, line) => log.push(line));
    const headers = new Headers(v.headers);
    const { address, identity } = find(v.peer, (name) => headers.get(name) ?? undefined);
    assert.deepEqual([address, identity.text], [v.address, `ip:${v.address}`]);
    assert.equal(/sends (\S+) but/.exec(log.join())?.[1], v.unread);
  },

  responses(v) {
    const verdict = new Verdict(new Rule(v.rule), ...(CAUSES[v.cause] ?? [v.reply, "store"]));
    assert.deepEqual(written(new Headers(), "true", verdict, v.now_ms), v.x_ratelimit);
    assert.deepEqual(written(new Headers(), "ietf", verdict, v.now_ms), v.ietf);
    const decision = new Decision([verdict]);
    assert.equal(decision.allowed, !v.refusal);
    if (decision.allowed) return;
    const { status, headers, body } = render(jsonRefusal(decision), decision);
    assert.deepEqual(
      { status, retry_after_header: headers["retry-after"] ?? null, body: JSON.parse(body) },
      v.refusal,
    );
  },

  merged_headers({ ours, application, sent }) {
    const style = ours[0][0].startsWith("x-") ? "true" : "ietf";
    const verdict = new Verdict(new Rule("a=100/minute"), [1, 20, 0, 30_000, 100], "store");
    const merged = (own) => written(new Headers(own), style, verdict, 1_740_000_030_250);
    assert.deepEqual(merged([]), Object.fromEntries(ours));
    assert.deepEqual(merged(application), Object.fromEntries(new Headers(sent)));
  },
};

for (const section of Object.keys(vectors).filter((name) => name !== "about")) {
  test(section, async () => {
    for (const vector of vectors[section]) {
      await assert.doesNotReject(async () => CHECKS[section](vector), JSON.stringify(vector));
    }
  });
}
