# Each goal sets up what it needs in .venv.

PYTHON ?= python3
BIN = .venv/bin
PYTEST_FLAGS ?= -n 2

DEMO_DOWNLOAD = from huggingface_hub import hf_hub_download as get; print(get("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
DEMO_OPTIONS = --name minilm --dim batch_size=1 --dim sequence_length=1..512

.PHONY: demo test lint bench bench-language

demo: .venv/has-verify
	@set -e; model=$$($(BIN)/python -c '$(DEMO_DOWNLOAD)'); \
	echo "== Compile MiniLM, a sentence encoder, for 1 to 512 tokens"; \
	$(BIN)/taut compile "$$model" $(DEMO_OPTIONS) -o out; \
	echo; echo "== Check it against ONNX Runtime"; \
	$(BIN)/taut verify "$$model" $(DEMO_OPTIONS); \
	echo; echo "== Time it beside ONNX Runtime"; \
	$(BIN)/taut bench "$$model" $(DEMO_OPTIONS) --compare; \
	echo; echo "The C is in out/minilm.h and out/minilm.c."

test: .venv/has-dev
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-dev
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

# llama.cpp is built from source for this processor, since a generic build is many times slower and no fair peer.
bench-language: .venv/has-dev
	CMAKE_ARGS=-DGGML_NATIVE=ON $(BIN)/pip install --quiet --no-binary llama-cpp-python llama-cpp-python gguf
	$(BIN)/python -m benchmarks --suites language $(BENCH_FLAGS)

# The stem is one of the extras in pyproject.toml.
.venv/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
