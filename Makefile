# Use the machine's uv if it runs; otherwise keep a private one in .tools.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
RUN := $(UV) run --quiet --all-extras

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format docs uv

demo: uv
	$(UV) run --quiet --no-dev wiretape demo $(ARGS)

test: lint
	sh tests/install-programs.sh
	$(RUN) pytest -n 3 --dist worksteal $(ARGS)

lint: uv
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-logo

format: uv
	$(RUN) ruff format .
	$(RUN) ruff check --fix .

docs: uv
	$(RUN) python -m tests.support.references

uv:
	@$(UV) --version >/dev/null 2>&1 || { python3 -m venv .tools && .tools/bin/pip install --quiet uv; }
