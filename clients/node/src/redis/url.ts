// Turns a URL, as the core reads it, into the options of ioredis.

import { readFileSync } from "node:fs";
import { type ConnectionOptions, checkServerIdentity } from "node:tls";
import { Arguments, type Output } from "../core/wire.js";
import type { Server } from "./connection.js";

export class Memory {
  constructor(readonly maxKeys: number | null) {}
}

export function readUrl(url: string): Server | Memory {
  const out = new Arguments().text(url).call("readUrl");
  if (out.flag()) return new Memory(out.maybeNumber());
  const hosts = out.list(() => ({ host: out.text(), port: out.number() }));
  const [path, name, db] = [out.maybeText(), out.maybeText(), out.number()];
  const login = {
    username: out.maybeText(),
    password: out.maybeText(),
    sentinelUsername: out.maybeText(),
    sentinelPassword: out.maybeText(),
  };
  const others = out.list(() => [out.text(), out.text()] as const);
  const [tls] = out.list(() => readTls(out, hosts));
  const place = name
    ? { sentinels: hosts, name, sentinelTLS: tls, enableTLSForSentinelMode: !!tls }
    : hosts.length > 1
      ? { cluster: hosts }
      : { path, ...hosts[0] };
  const typed = others.map(([name, text]) => [name, name === "family" ? Number(text) : text]);
  return { ...Object.fromEntries(typed), ...place, ...login, db, tls };
}

function readTls(out: Output, hosts: { host: string }[]): ConnectionOptions {
  const [rejectUnauthorized, checksHost] = [out.flag(), out.flag()];
  const [ca, cert, key] = [out.maybeText(), out.maybeText(), out.maybeText()].map(
    (file) => file && readFileSync(file),
  );
  return {
    ca,
    cert,
    key,
    rejectUnauthorized,
    // Sentinels and a cluster's nodes announce addresses, where a certificate may have only a name.
    checkServerIdentity(dialled, certificate) {
      const fails = (host: string) => checkServerIdentity(host, certificate);
      return checksHost && hosts.every(({ host }) => fails(host)) ? fails(dialled) : undefined;
    },
  };
}
