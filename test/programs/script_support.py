"""What every script needs: where the programs are, a scratch folder, and how to tell CTest of a skip."""

import importlib
import json
import os
import struct
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("INFINI_TRAIN_BUILD", ROOT / "build"))

Flags = dict[str, Any]


def as_arguments(flags: Flags) -> list[str]:
    """A flag that is None is left out."""
    return [f"--{name}={value}" for name, value in flags.items() if value is not None]


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """Without a last line that a kill has cut short."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def mpirun(ranks: int) -> list[str]:
    options = ["--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
    options += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    options += ["-x", "ASAN_OPTIONS=detect_leaks=0"]  # Open MPI and its plugins leak as they start.
    return ["mpirun", *options]


def llmc_header(*fields: int) -> bytes:
    return struct.pack(f"<{len(fields)}i", *fields).ljust(1024, b"\0")


class ScratchTestCase(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name).resolve()

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path


def skip_script(reason: object) -> NoReturn:
    print(f"skipped: {reason}")
    sys.exit(77)


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        skip_script(error)


def main() -> NoReturn:
    """Runs the tests of a script that counts as skipped if any of them is."""
    result = unittest.main(exit=False, warnings="ignore").result
    if result.wasSuccessful() and result.skipped:
        skip_script(result.skipped[0][1])
    sys.exit(0 if result.wasSuccessful() else 1)
