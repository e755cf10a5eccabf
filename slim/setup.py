"""Builds wiretape-slim from wiretape's source, version and lists, less the heavy dependencies."""

import re
import shutil
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import setup
from setuptools.command.sdist import sdist

LEFT_OUT = {"datasette", "mitmproxy", "plotly", "uvicorn"}
# An sdist carries a copy of what a checkout has in the folder above.
COPY = "source"
ROOT = Path(COPY if Path(COPY).is_dir() else "..")

full = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
project, layout = full["project"], full["tool"]["setuptools"]


class SdistWithSource(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, [name for name in files if not name.startswith(str(ROOT))])
        for folder in layout["package-dir"].values():
            shutil.copytree(ROOT / folder, Path(base_dir, COPY, folder), ignore=lambda *_: ["__pycache__"])
        shutil.copy(ROOT / "pyproject.toml", Path(base_dir, COPY))


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def entry_points(targets: dict[str, str]) -> list[str]:
    return [f"{name} = {target}" for name, target in targets.items()]


# In `build/`, setuptools would ship files that a pull has since removed.
with TemporaryDirectory() as build_folder:
    setup(
        version=project["version"],
        install_requires=[each for each in project["dependencies"] if name_of(each) not in LEFT_OUT],
        extras_require=project["optional-dependencies"],
        entry_points={
            "console_scripts": entry_points(project["scripts"]),
            "pytest11": entry_points(project["entry-points"]["pytest11"]),
        },
        packages=layout["packages"],
        package_dir={package: str(ROOT / folder) for package, folder in layout["package-dir"].items()},
        package_data=layout["package-data"],
        include_package_data=False,
        cmdclass={"sdist": SdistWithSource},
        options={"build": {"build_base": build_folder}},
    )
