PYTHON ?= python3
BIN := .venv/bin
# uv finds or downloads the interpreter that .python-version names. pip installs uv if it is absent.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python .venv --constraints constraints.txt --editable

.PHONY: demo test quick-test install

demo: .venv/demo-installed
	$(BIN)/mbmrl run eval k:=0.0625

test: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest -n 2

quick-test: install
	$(BIN)/pytest -n 2 -m "not slow and not ros"

install: .venv/all-installed

.venv/demo-installed: .venv/created pyproject.toml constraints.txt | $(UV)
	$(INSTALL) '.[ros]'
	@touch $@

.venv/all-installed: .venv/created pyproject.toml constraints.txt | $(UV)
	$(INSTALL) '.[ros,train,ray,dev]'
	@touch $@ .venv/demo-installed

.venv/created: .python-version | $(UV)
	@$(UV) venv --quiet --clear .venv 2>/dev/null || \
	  { echo "Python $$(cat $<) is missing and uv cannot download it: install it on PATH" >&2; exit 1; }
	@touch $@

# It runs from /, because in this directory pyenv would look for the version in .python-version.
.uv/bin/uv:
	@cd / && $(PYTHON) -m pip install --quiet --upgrade --target "$(CURDIR)/.uv" \
	  --constraint "$(CURDIR)/constraints.txt" uv 2>/dev/null || \
	  { echo "uv is missing and '$(PYTHON) -m pip' cannot install it: install uv on PATH" >&2; exit 1; }
