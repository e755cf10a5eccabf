import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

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


def modules_in_a_new_wheel():
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True)
    (path,) = Path("dist").glob("*.whl")
    with ZipFile(path) as wheel:
        return {name for name in wheel.namelist() if name.endswith(".py")}


def test_a_wheel_lacks_a_module_that_was_removed_since_the_last_build():
    shutil.copy(ROOT / "setup.py", ".")
    Path("pyproject.toml").write_text('[project]\nname = "small"\nversion = "1"')
    Path("small").mkdir()
    Path("small/__init__.py").touch()
    Path("small/old.py").touch()
    assert modules_in_a_new_wheel() == {"small/__init__.py", "small/old.py"}
    Path("small/old.py").unlink()
    assert modules_in_a_new_wheel() == {"small/__init__.py"}
