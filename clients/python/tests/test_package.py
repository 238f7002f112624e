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

ROOT = PROJECT.parents[1]
# Without optimisation, and beside what has been compiled already.
BUILDING = {
    "CARGO_TARGET_DIR": str(ROOT / "target"),
    **os.environ,
    "MATURIN_PEP517_ARGS": "--profile dev",
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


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
        assert '"rule":"requests"}429' in output
        assert '"requests":{"used":5,"limit":5}' in output
        demo.process.terminate()
        assert demo.process.wait(60) == 0
        with pytest.raises(redis.ConnectionError):
            redis.Redis.from_url(found[2]).ping()


def build(directory, *command):
    subprocess.run(["maturin", *command, "--out", directory], cwd=PROJECT, env=BUILDING, check=True)


def wheel(directory):
    build(directory, "build")
    (path,) = directory.glob("*-cp310-abi3-*.whl")
    return path


def sdist(directory):
    build(directory, "sdist")
    (path,) = directory.glob("*.tar.gz")
    return path


def git_url(directory):
    """A repository of its own, so that what is tested is the working tree."""
    repository = directory / "repository"
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *step], cwd=repository, check=True)
    return f"git+{repository.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize(
    "source", [wheel, *(pytest.param(it, marks=pytest.mark.compiles) for it in (sdist, git_url))]
)
def test_installed_package_works_with_its_dependencies_alone(tmp_path, server, source):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site]
    subprocess.run([*install, source(tmp_path)], env=BUILDING, check=True)
    assert (site / "redis_rl/py.typed").exists()
    (metadata,) = site.glob(f"redis_rl-{redis_rl.__version__}.dist-info")
    for licence in ("LICENSE-APACHE", "LICENSE-MIT"):
        assert (metadata / "licenses" / licence).read_text() == (ROOT / licence).read_text()
    assert "!=8.0.0" in (metadata / "METADATA").read_text()
    packages = Path(redis.__file__).parents[1]
    for dependency in [packages / "redis", packages / "hiredis", *packages.glob("async_timeout")]:
        (site / dependency.name).symlink_to(dependency)
    program = (
        "import redis_rl, redis_rl.asgi, redis_rl.wsgi\n"
        f"limiter = redis_rl.Limiter.from_url({server.url!r}, deadline=20)\n"
        "print(limiter.hit('u', '5/hour').remaining)"
    )
    # Without site-packages there is no framework.
    output = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=site, text=True)
    assert output == "4\n"
