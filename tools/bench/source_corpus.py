#!/usr/bin/env python3
"""Makes a large corpus of real text without a network: the sources of the installed Python packages.

Writes train.jsonl and val.jsonl, a file to a row, without exact duplicates and in a fixed random order.
"""

import argparse
import json
import random
import sysconfig
from collections.abc import Iterator
from pathlib import Path

LARGEST_FILE = 100_000  # Larger ones are mostly generated tables.


def sources() -> Iterator[str]:
    for path in Path(sysconfig.get_path("purelib")).rglob("*.py"):
        if path.is_file() and 0 < path.stat().st_size <= LARGEST_FILE:
            yield path.read_text(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder

    texts = sorted(set(sources()))
    random.Random(0).shuffle(texts)
    held_out = len(texts) // 100
    for name, part in (("val", texts[:held_out]), ("train", texts[held_out:])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in part))


if __name__ == "__main__":
    main()
