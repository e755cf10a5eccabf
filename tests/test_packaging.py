import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_source_file_is_packaged():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    for package, folder in setup["package-dir"].items():
        root = ROOT / folder
        data = {path for pattern in setup["package-data"].get(package, []) for path in root.glob(pattern)}
        for path in root.rglob("*.*"):
            if path.suffix == ".py":
                assert ".".join([package, *path.parent.relative_to(root).parts]) in setup["packages"]
            else:
                assert path in data or path.suffix == ".pyc"
