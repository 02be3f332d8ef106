PYTHON ?= python3
SETTING ?= oda
BIN := .venv/bin
READY := .venv/ready

# Variables reach the shell through its environment, so that a path stays one word.
export SETTING DATASET METHOD

.PHONY: bench test test-system lint regress speed leaderboard index install constraints

bench: $(READY)
	@$(BIN)/shiftbench bench --setting "$$SETTING" \
		$${DATASET:+--dataset "$$DATASET"} $${METHOD:+--method "$$METHOD"} $(ARGS)

test: $(READY)
	$(BIN)/pytest --numprocesses 2 -m "not system" $(ARGS)

test-system: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m system $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

speed: $(READY)
	@$(BIN)/python -m tools.speed $(ARGS)

regress: $(READY)
	@$(BIN)/shiftbench regress $(ARGS)

leaderboard: $(READY)
	@$(BIN)/shiftbench leaderboard $(ARGS)
	@$(BIN)/python -m tools.manual

index: $(READY)
	@$(BIN)/python -m tools.index

install: $(READY)

# After the tests have passed on other versions, this makes them the ones that `make install` takes.
constraints:
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools \
		| sed 's/+.*//' > constraints.txt

$(READY): pyproject.toml constraints.txt
	@echo "Installing shiftbench into .venv (a few minutes, once)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
