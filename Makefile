# Use the machine's uv if it runs; otherwise keep a private one in .tools.
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
RUN := $(UV) run --quiet --all-extras

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-slim test-clients fuzz lint format docs programs uv

demo: uv
	$(UV) run --quiet --no-dev wiretape demo $(ARGS)

test: programs lint tests/support/node/node_modules
	$(RUN) pytest -n 3 --dist worksteal $(ARGS)

# A few cases of each test that starts no process or browser.
quick: uv
	$(RUN) pytest --quick -q -n 2 --dist worksteal $(ARGS)

# Installs wiretape-slim on Python 3.11, from a wheel and from git.
test-slim: uv
	$(RUN) pytest tests/slim $(ARGS)

# Real coding agents and more SDKs, in a network namespace that has only loopback.
test-clients: uv programs tests/clients/node_modules
	$(UV) sync --quiet --all-extras --group clients
	unshare --map-root-user --net sh -c \
		'PATH=$$PATH:/usr/sbin:/sbin ip link set lo up && exec .venv/bin/pytest tests/clients "$$@"' sh $(ARGS)

# Two minutes for each parser. ARGS=-max_total_time=SECONDS changes that.
fuzz: uv
	for target in yaml pasted secrets notices; do $(RUN) --group fuzz python -m tests.fuzz $$target $(ARGS) || exit; done

lint: uv js/node_modules
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-logo
	npm run --silent --prefix js lint

format: uv js/node_modules
	$(RUN) ruff format .
	$(RUN) ruff check --fix .
	npm run --silent --prefix js format

docs: uv
	$(RUN) python -m tests.support.references

programs:
	@sh tests/install-programs.sh

%/node_modules: %/package.json
	npm install --prefix $* --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel=error
	@touch $@

uv:
	@$(UV) --version >/dev/null 2>&1 || { python3 -m venv .tools && .tools/bin/pip install --quiet uv; }
