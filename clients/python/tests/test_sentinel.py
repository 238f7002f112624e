from contextlib import ExitStack

import pytest
from servers import HOST, Redis, Sentinel, eventually, free_port

RULE = "100/hour"


class Group:
    def __init__(self, stack, directory):
        quick_sync = "--repl-diskless-sync-delay", 0
        self.master = stack.enter_context(Redis(directory, *quick_sync))
        self.replica = stack.enter_context(Redis(directory, "--replicaof", HOST, self.master.port))
        eventually(lambda: self.replica.client.info()["master_link_status"] == "up")
        self.sentinel = stack.enter_context(Sentinel(directory, self.master))
        eventually(self.replica_is_known)

    def replica_is_known(self):
        replicas = self.sentinel.client.sentinel_slaves("main")
        return [replica["master-link-status"] for replica in replicas] == ["ok"]

    def client(self, api, service="main", **options):
        # The first Sentinel in the list is not running.
        addresses = [(HOST, free_port()), (HOST, self.sentinel.port)]
        return api.Sentinel(addresses, **options).master_for(service)


@pytest.fixture
def group(tmp_path):
    with ExitStack() as stack:
        yield Group(stack, tmp_path)


@pytest.mark.parametrize("failover", ["crash", "planned"])
def test_counts_hold_and_the_client_follows(make_limiter, group, failover, caplog):
    limiter = make_limiter(group.client(make_limiter.api), on_error="deny")
    assert limiter.hit("u", RULE, cost=60).remaining == 40
    eventually(lambda: group.replica.stored_keys())
    if failover == "crash":
        group.master.stop()
        assert limiter.hit("u", RULE).degraded
        # Only now, or a busy machine could set off a failover of its own.
        group.sentinel.client.sentinel_set("main", "down-after-milliseconds", 1000)
    else:
        eventually(lambda: group.sentinel.client.execute_command("SENTINEL", "FAILOVER", "main"))
    eventually(lambda: limiter.peek("u", RULE).allowed and group.replica.calls("rl.hit"), 90)
    assert sum(bool(limiter.hit("u", RULE)) for _ in range(50)) == 40
    if failover == "crash":
        assert caplog.text.count(f"{group.replica.port} is back") == 1

    group.sentinel.stop()
    assert limiter.hit("v", RULE).remaining == 99


def test_sentinel_without_a_usable_answer(make_limiter, group, caplog):
    assert make_limiter(group.client(make_limiter.api, "mian")).hit("u", RULE).degraded
    assert "no master named 'mian'" in caplog.text
    lonely = group.client(make_limiter.api, min_other_sentinels=1)
    assert make_limiter(lonely).hit("u", RULE).degraded
    assert "min_other_sentinels" in caplog.text
