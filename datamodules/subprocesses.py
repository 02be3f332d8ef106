"""Start Python processes that import this copy of shiftbench."""

import importlib
import json
import os
import subprocess
import sys
from typing import Any

from shiftbench.datamodules.errors import InputError
from shiftbench.sources import ROOT

PYTHON = (sys.executable, "-P")
"""With -P, no file in the working folder can hide a library."""


def environment() -> dict[str, str]:
    """Return the environment variables under which a new process finds this shiftbench."""
    folders = [os.environ.get("PYTHONPATH"), str(ROOT.parent)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def call_in_subprocess(module: str, function: str, *arguments: str) -> Any:
    """Call a function in a new process, and return its result, which must be JSON data."""
    program = (
        "import importlib, json, sys; module, function, *arguments = sys.argv[1:]; "
        "result = getattr(importlib.import_module(module), function)(*arguments); "
        "print('\\n' + json.dumps(result))"
    )
    command = [*PYTHON, "-c", program, module, function, *arguments]
    process = subprocess.run(command, env=environment(), capture_output=True, text=True)
    if process.returncode:
        raise InputError(f"{module}.{function} failed:\n{process.stderr.strip()}")
    return json.loads(process.stdout.splitlines()[-1])


def call_with_torch(module: str, function: str, *arguments: str) -> Any:
    """Call a function that needs torch, in a new process unless this one has imported torch."""
    if "torch" in sys.modules:
        return getattr(importlib.import_module(module), function)(*arguments)
    return call_in_subprocess(module, function, *arguments)
