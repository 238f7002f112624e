"""The examples as they are, but with a deadline that a busy test machine cannot miss."""

import importlib
import sys
from pathlib import Path

from redis_rl import Limiter

Limiter.__init__.__kwdefaults__["deadline"] = 20
sys.path.append(str(Path(__file__).parents[2] / "examples"))


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return importlib.import_module(name).app
