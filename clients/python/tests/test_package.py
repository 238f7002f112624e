"""The examples, the demo and the built package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import redis
from servers import PROJECT, Process, Web, eventually
from web import fetch

import redis_rl


def is_limited_to_five(web):
    assert fetch(web, "/").status_code == 200
    refusal = eventually(lambda: (response := fetch(web, "/")).status_code == 429 and response)
    return refusal.headers["x-ratelimit-limit"] == "5"


def test_sanic_example(tmp_path, server):
    options = {"source": "examples", "REDIS_URL": server.url}
    with Web(tmp_path, "sanic", "sanic_app:app", "--single-process", **options) as web:
        assert is_limited_to_five(web)


def test_demo_shows_a_refusal_and_stops_its_servers(tmp_path):
    with Process(tmp_path) as demo:
        demo.launch([sys.executable, PROJECT / "examples/demo.py"])
        found = eventually(
            lambda: re.search(r"(?s)(for i in .*/usage).*Redis is at (\S+)\.", demo.log), 60
        )
        output = subprocess.check_output(
            ["sh", "-c", found[1]], text=True, env={"PATH": os.defpath}
        )
        assert output.startswith("rate\nyour\nlimit\n200\n")
        assert '"rule": "requests"}429' in output
        assert '"requests":{"used":5,"limit":5}' in output
        demo.process.terminate()
        assert demo.process.wait(60) == 0
        with pytest.raises(redis.ConnectionError):
            redis.Redis.from_url(found[2]).ping()


def wheel(directory):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build, cwd=PROJECT, check=True)
    (path,) = directory.glob("*.whl")
    return path


def git_url(directory):
    """A repository of its own, so that what is tested is the working tree."""
    repository = directory / "repository"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "tests", "dist")
    shutil.copytree(PROJECT, repository / "clients/python", ignore=unwanted)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *step], cwd=repository, check=True)
    return f"git+{repository.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_package_works_with_redis_py_alone(tmp_path, server, source):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site]
    subprocess.run([*install, source(tmp_path)], check=True)
    assert (site / "redis_rl/py.typed").exists()
    (metadata,) = site.glob(f"redis_rl-{redis_rl.__version__}.dist-info")
    for licence in ("LICENSE-APACHE", "LICENSE-MIT"):
        assert (metadata / "licenses" / licence).read_text() == (
            PROJECT.parents[1] / licence
        ).read_text()
    assert "!=8.0.0" in (metadata / "METADATA").read_text()
    packages = Path(redis.__file__).parents[1]
    for dependency in [*packages.glob("redis"), *packages.glob("async_timeout")]:
        (site / dependency.name).symlink_to(dependency)
    program = (
        "import redis_rl, redis_rl.asgi, redis_rl.wsgi\n"
        f"limiter = redis_rl.Limiter.from_url({server.url!r}, deadline=20)\n"
        "print(limiter.hit('u', '5/hour').remaining)"
    )
    # Without site-packages there is no framework, and no hiredis.
    output = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=site, text=True)
    assert output == "4\n"
