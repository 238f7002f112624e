// One hit at 5 an hour: node main.mjs [redis url] [identity]

import { createClient } from "@redis/client";
import { hit, identity } from "./limit.mjs";

const [url = "redis://localhost", id = "user:42"] = process.argv.slice(2);
const redis = await createClient({ url, disableOfflineQueue: true }).connect();
try {
  const decision = await hit(redis, identity("id", id), 5, 3_600_000);
  console.log(
    decision.allowed
      ? `allowed, ${decision.remaining} left`
      : `denied, retry in ${Math.ceil(decision.retryAfterMs / 1000)} s`,
  );
} finally {
  redis.destroy();
}
