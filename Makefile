PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH):$(CURDIR)/$(VENV)/redis/bin
PYTEST := $(VENV)/bin/pytest -q -n 3 --dist loadfile
# These need a browser, Node or promtool, or are slow.
OUTER_TESTS := tests/ui tests/clients tests/deploy tests/docs tests/web/test_openapi.py \
	tests/faults/test_machines.py tests/upgrade \
	tests/recovery/test_backup.py tests/recovery/test_rebuild.py tests/recovery/test_rollbacks.py

.PHONY: run test test-outer test-spark lint bench redis

run: $(VENV)/.installed redis
	@exec $(VENV)/bin/allocator serve $(ARGS)

test: $(VENV)/.installed-dev redis
	@sh scripts/need.sh openssl openssl openssl
	$(PYTEST) $(addprefix --ignore=,$(OUTER_TESTS) tests/spark) $(ARGS)

test-outer: $(VENV)/.installed-dev redis
	@sh scripts/need.sh chromium chromium chromium
	@sh scripts/need.sh npm npm node
	@sh scripts/need.sh promtool prometheus prometheus
	$(PYTEST) $(OUTER_TESTS) $(ARGS)

test-spark: $(VENV)/.installed-dev $(VENV)/.installed-spark-server redis
	@sh scripts/need.sh java openjdk-17-jre-headless openjdk@17
	$(VENV)/bin/pytest -q tests/spark $(ARGS)

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/.installed-bench redis
	@sh scripts/need.sh wrk wrk wrk
	@sh scripts/need.sh nginx nginx-light nginx
	$(VENV)/bin/python -m loadtest.peers $(ARGS)

redis: | $(VENV)/bin/pip
	@sh scripts/redis.sh "$(CURDIR)/$(VENV)/redis"

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit("allocator needs Python 3.11 or later: try make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || sh scripts/need.sh ensurepip python3-venv
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing allocator and its libraries into $(VENV)"
	$(VENV)/bin/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing allocator and its $* libraries into $(VENV)"
	$(VENV)/bin/pip install --quiet --editable '.[$*]'
	@touch $@ $(VENV)/.installed
