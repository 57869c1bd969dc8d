# Each target makes the environments that it needs. Python 3.11 or newer and make are enough.
PYTHON ?= python3
MAIN := .venv
PORTABLE := .venv-portable
RECIPE := .venv-recipe
EXPORTERS := .venv-exporters
OPTIMUM := .venv-optimum
INSTALL := -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS)
PINNED := $(INSTALL) --constraint requirements/constraints.txt
PINS := pyproject.toml requirements/constraints.txt
# tests/conftest.py groups the tests and orders the groups.
PYTEST := -m pytest -q --dist loadgroup --no-loadscope-reorder --durations 10
LIBRARY_TESTS := $(wildcard $(addprefix tests/,adapters compiler engines exports golden jobs kernels model objectives runtime training))
# These test our own logic, with graphs and calls that the other files run on each runtime.
ON_ONE_RUNTIME := compiler/test_vmap.py exports kernels/test_cuda_kernels.py \
	$(addprefix training/test_,config.py default_rates.py head_rate.py late_remedies.py loop.py)
AVX2 := qemu-x86_64 -cpu Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid
ON_BLOCKS := $(addprefix tests/kernels/test_,fused.py native_convolutions.py nchwc.py products.py) tests/engines/test_arranged_weights.py

# The tests start dozens of Python processes, which would each compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo serve test test-all test-avx2 test-quick test-slow test-portable test-environments lint docs exports bench bench-accuracy bench-data bench-detection bench-memory bench-models bench-rates bench-service bench-text clean

demo: $(MAIN)/demo.done
	$(MAIN)/bin/python -m scripts.demo

serve: $(MAIN)/installed.done
	$(MAIN)/bin/onnxfit serve

# The quick tests, with the linters beside them. They need no program but Python.
test: $(MAIN)/test.done
	@$(MAKE) --no-print-directory --jobs 2 lint test-quick

test-all: test test-slow test-portable

test-environments: $(MAIN)/test.done $(PORTABLE)/test.done

test-quick: $(MAIN)/test.done
	$(MAIN)/bin/python $(PYTEST) --numprocesses 2 -m "not slow"

# tests/conftest.py says which tests are slow. Many of them wait, so there are more processes than in `test-quick`.
test-slow: $(MAIN)/test.done
	$(MAIN)/bin/python $(PYTEST) --numprocesses 3 -m slow

# The tests of all that touches the runtime, again on current onnxruntime.
test-portable: $(PORTABLE)/test.done
	$(PORTABLE)/bin/python $(PYTEST) --numprocesses 2 $(LIBRARY_TESTS) $(addprefix --ignore tests/,$(ON_ONE_RUNTIME)) -m "not ondevice"

# The kernels with AVX2's block of 8, on any x86 processor. The compiler is emulated too, so that it sees the same one.
test-avx2: $(MAIN)/test.done
	CC="$(AVX2) $$(command -v cc)" $(AVX2) $(MAIN)/bin/python -m pytest -q $(ON_BLOCKS)

lint: $(MAIN)/test.done
	$(MAIN)/bin/ruff check .
	$(MAIN)/bin/ruff format --check --quiet .
	$(MAIN)/bin/mypy
	$(MAIN)/bin/lint-imports --no-cache

docs: $(MAIN)/installed.done
	$(MAIN)/bin/python -m scripts.operators_page
	$(MAIN)/bin/python -m scripts.codes_page

# The tests' models are committed, so this is only for a new one. The golden results depend on the old ones.
exports: $(EXPORTERS)/installed.done $(OPTIMUM)/installed.done
	$(EXPORTERS)/bin/python -m scripts.exports.from_pytorch
	$(EXPORTERS)/bin/python -m scripts.exports.from_detectors
	$(EXPORTERS)/bin/python -m scripts.exports.from_keras
	$(EXPORTERS)/bin/python -m scripts.exports.from_sklearn
	$(OPTIMUM)/bin/python -m scripts.exports.from_transformers

# Both parts run, and a target that either one misses fails the command.
# BENCH_FLAGS takes what they share: --threads, --device, and the Pythons of environments with CUDA builds.
bench: $(MAIN)/installed.done $(PORTABLE)/test.done $(RECIPE)/installed.done benchmarks/models/speed/exported.done
	$(MAIN)/bin/python -m benchmarks.speed $(BENCH_FLAGS); status=$$?; \
	$(MAIN)/bin/python -m benchmarks.speed.jobs $(BENCH_FLAGS) && exit $$status

bench-accuracy: $(MAIN)/demo.done benchmarks/models/pytorch.done
	$(MAIN)/bin/python -m benchmarks.accuracy

bench-data: $(MAIN)/test.done
	$(MAIN)/bin/python -m benchmarks.large_dataset

bench-detection: $(MAIN)/test.done benchmarks/models/detection.done
	$(MAIN)/bin/python -m benchmarks.detection $(BENCH_FLAGS)

bench-memory: $(MAIN)/installed.done
	$(MAIN)/bin/python -m benchmarks.large_model

bench-rates: $(MAIN)/installed.done benchmarks/models/rates.done
	$(MAIN)/bin/python -m benchmarks.default_rates $(BENCH_FLAGS)

bench-service: $(MAIN)/test.done
	$(MAIN)/bin/python -m benchmarks.service_load

bench-text: $(MAIN)/installed.done benchmarks/models/text.done
	$(MAIN)/bin/python -m benchmarks.text $(BENCH_FLAGS)

bench-models: $(MAIN)/demo.done $(PORTABLE)/test.done benchmarks/models/speed/exported.done benchmarks/models/keras.done
	$(MAIN)/bin/python -m benchmarks.real_models --deploy-python $(PORTABLE)/bin/python
	$(MAIN)/bin/python -m benchmarks.compile_time

# The secrets of docker-compose.yml. An existing file is never replaced.
.env:
	umask 077 && $(PYTHON) -c 'from secrets import token_hex as t; print(f"ONNXFIT_API_KEYS={t(24)}\nPOSTGRES_PASSWORD={t(24)}")' > $@

clean:
	rm -rf .venv* demo-output benchmarks/models

$(MAIN)/installed.done: $(PINS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "onnxfit needs Python 3.11 or newer: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv --clear $(MAIN)
	@if $(MAIN)/bin/python $(PINNED) --dry-run --no-deps --only-binary :all: onnxruntime-training-cpu >/dev/null 2>&1; \
	then extra=ondevice; else extra=cpu; fi; \
	echo "Installing onnxfit[$$extra]"; \
	$(MAIN)/bin/python $(PINNED) --editable ".[$$extra]"
	@touch $@

$(MAIN)/demo.done $(MAIN)/test.done: $(MAIN)/%.done: $(MAIN)/installed.done requirements/%.txt
	$(MAIN)/bin/python $(PINNED) --requirement requirements/$*.txt
	@touch $@

$(PORTABLE)/test.done: $(PINS)
	$(PYTHON) -m venv --clear $(PORTABLE)
	$(PORTABLE)/bin/python $(PINNED) --editable ".[cpu]" httpx hypothesis pycocotools pytest pytest-xdist scikit-learn
	@touch $@

$(RECIPE)/installed.done $(EXPORTERS)/installed.done $(OPTIMUM)/installed.done: .venv-%/installed.done: requirements/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(INSTALL) --requirement $<
	@touch $@

benchmarks/models/speed/exported.done: benchmarks/models/pytorch.done $(addprefix benchmarks/speed/,cases.py export.py networks.py)
	.venv-pytorch/bin/python -m benchmarks.speed.export
	@touch $@

benchmarks/models/%.done: requirements/%.txt benchmarks/export_%.py
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python $(INSTALL) --requirement $<
	.venv-$*/bin/python -m benchmarks.export_$*
	@touch $@
