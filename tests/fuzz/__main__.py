"""Fuzzes one target with Atheris, under a cap on memory and time.

python -m tests.fuzz {yaml,pasted,secrets,notices} [libFuzzer options, or an input to run again]

The inputs that it finds, and any that fails, are kept in build/fuzz.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["wiretape"]):
    # It is imported only when a tape is first read.
    import wiretape.formats.yaml_tape.writing  # noqa: F401
    from tests.fuzz.targets import ROOT, TARGETS

LIMITS = ("-max_total_time=120", "-timeout=5", "-rss_limit_mb=1024", "-max_len=8192", "-len_control=0")

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(__doc__)
name, *options = sys.argv[1:]
folder = ROOT / "build" / "fuzz" / name
folder.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(TARGETS[name].seeds()):
    (folder / f"seed-{number}").write_bytes(seed)
inputs = [] if any(Path(option).is_file() for option in options) else [str(folder)]
atheris.Setup([sys.argv[0], *LIMITS, f"-artifact_prefix={folder}-", *options, *inputs], TARGETS[name].check)
atheris.Fuzz()
