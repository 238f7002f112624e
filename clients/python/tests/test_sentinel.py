import time
from contextlib import ExitStack

import pytest
from servers import HOST, Authority, Redis, Sentinel, eventually, free_port

RULE = "100/hour"


class Group:
    def __init__(self, stack, directory, authority=None):
        quick_sync = "--repl-diskless-sync-delay", 0
        self.master = stack.enter_context(Redis(directory, *quick_sync, authority=authority))
        self.replica = stack.enter_context(
            Redis(directory, "--replicaof", HOST, self.master.port, authority=authority)
        )
        eventually(lambda: self.replica.client.info()["master_link_status"] == "up")
        self.sentinel = stack.enter_context(Sentinel(directory, self.master, authority))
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


def test_failover_over_tls_loses_no_charge_and_counts_none_twice(make_limiter, tmp_path):
    def is_paid():
        return limiter.peek("u", quota).remaining == 1000 - 600 - 25

    quota, authority = f"1000/month quota until {int(time.time()) + 86_400}", Authority(tmp_path)
    with ExitStack() as stack:
        group = Group(stack, tmp_path, authority)
        sentinels = f"{HOST}:{free_port()},{HOST}:{group.sentinel.port}"
        limiter = make_limiter(f"rediss+sentinel://{sentinels}/main?{authority.query}")
        assert not limiter.hit("u", quota, cost=600).degraded
        eventually(group.replica.stored_keys)
        group.master.stop()
        time.sleep(0.05)  # For the news to reach the limiter's idle connection.
        assert all(limiter.hit("u", quota).degraded for _ in range(25))
        group.sentinel.client.sentinel_set("main", "down-after-milliseconds", 1000)
        eventually(lambda: not limiter.peek("u", quota).degraded, 90)
        eventually(is_paid)


def test_sentinel_that_is_given_as_a_server(make_limiter, group, caplog):
    assert make_limiter(f"redis://{HOST}:{group.sentinel.port}").hit("u", RULE).degraded
    assert "redis+sentinel://" in caplog.text
