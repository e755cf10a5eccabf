"""The room that streams take, before and after compacting. Run it with `python -m bench.compacting`."""

import subprocess
import tempfile
from pathlib import Path

from tests.support import chat
from tests.support.command import WIRETAPE

STREAMS = 500


def main():
    recordings = [chat.realistic(seed) for seed in range(STREAMS)]
    sent = sum(len(each.body) for each in recordings)
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "wiretape.db")
        chat.store(database, *recordings)
        before = database.stat().st_size
        subprocess.run([WIRETAPE, "compact", "--db", database], check=True)
        after = database.stat().st_size
    print(f"{STREAMS} streams are {sent / 2**20:.0f} MB on the wire.")
    print(f"Their database is {before / sent:.2f} times that, and {after / sent:.2f} times once compacted.")


if __name__ == "__main__":
    main()
