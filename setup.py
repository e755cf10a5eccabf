"""Builds in a fresh folder. In `build/`, setuptools would ship files that a pull has since removed."""

from tempfile import TemporaryDirectory

from setuptools import setup

with TemporaryDirectory() as folder:
    setup(options={"build": {"build_base": folder}})
