BIN := .conda/bin
CONDA := $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client) 2>/dev/null)))

.PHONY: env demo test lint

env: .conda/.installed

demo: env
	$(BIN)/wsod demo

test: env
	$(BIN)/python -m pytest

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.conda/.created: environment.yml
	rm -rf .conda
ifneq ($(CONDA),)
	$(CONDA) env create --yes --prefix ./.conda --file environment.yml
else
	python3 -m venv .bootstrap
	.bootstrap/bin/pip install --quiet py-rattler pyyaml
	.bootstrap/bin/python tools/create_environment.py environment.yml .conda
	rm -rf .bootstrap
endif
	touch $@

.conda/.installed: .conda/.created pyproject.toml
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[dev]'
	touch $@
