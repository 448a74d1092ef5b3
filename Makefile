PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
PIP := install --quiet --constraint constraints.txt
# Where Python may not write bytecode, each process that a test starts would compile the source anew.
PYTEST := $(BIN)/python -m compileall -q services tests && $(BIN)/pytest --numprocesses 2 --dist worksteal
PEERS := mushroom rllib sb3 tianshou

.PHONY: demo test quick-tests test-all lint bench image-check protos docs

demo: .venv/.product
	$(BIN)/qflock train CartPole-v1 --steps 150000 --until-return 475

test: lint quick-tests

quick-tests: .tools/.installed
	$(PYTEST) -m "not full"

test-all: lint .tools/.installed .venv/.box2d
	$(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .tools/.installed .venv/.box2d .peers/sb3/.box2d $(PEERS:%=.peers/%/.installed)
	$(BIN)/python benchmarks/run.py $(ROWS)

image-check: .tools/.installed
	scripts/check_image.sh $(BUILD_FLAGS)

protos: .venv/.dev
	$(BIN)/python scripts/protos.py

docs: .venv/.dev
	$(BIN)/python scripts/settings_doc.py

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip $(PIP) --editable .
	touch $@

.venv/.dev: .venv/.product
	$(BIN)/pip $(PIP) --editable ".[dev]"
	touch $@

# It has no wheel, and pip's isolated build would not find SWIG.
.venv/.box2d: .venv/.dev
.peers/sb3/.box2d: .peers/sb3/.installed
.venv/.box2d .peers/sb3/.box2d:
	$(@D)/bin/pip $(PIP) setuptools swig
	PATH="$(CURDIR)/$(@D)/bin:$$PATH" $(@D)/bin/pip $(PIP) --no-build-isolation box2d-py
	touch $@

.tools/.installed: scripts/install_tools.py | .venv/.dev
	$(BIN)/python scripts/install_tools.py
	touch $@

# MushroomRL asks for a NumPy and a pygame that have no wheels, so its file lists what it needs.
.peers/%/.installed: benchmarks/%-requirements.txt
	$(PYTHON) -m venv .peers/$*
	.peers/$*/bin/pip install --quiet $$(grep -v mushroom-rl $<)
	.peers/$*/bin/pip install --quiet --no-deps --requirement $<
	touch $@
