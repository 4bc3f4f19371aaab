# make demo | test | test-matrix | test-gpu | test-arm | fuzz | stress | soak | lint | format | bench | wheels | clean. Each installs what it needs.
PYTHON ?= python3
JOBS ?= $(shell nproc)
BIN := $(CURDIR)/.venv/bin
MACHINE_PATH := $(PATH)
export PATH := $(BIN):$(PATH)
# Packages are installed without bytecode, so the first import of each module must keep its own.
unexport PYTHONDONTWRITEBYTECODE
MAKEFLAGS += --no-print-directory

C_FILES = $(shell find include src tools python tests examples bench -name '*.[ch]' -o -name '*.cpp')
PACKAGE_FILES := CMakeLists.txt pyproject.toml \
	$(shell find cmake include src tools python -type f -not -name '*.pyc')
OTHER_VENVS := .venv-oldest .venv-newest .venv-torch27 .venv-xla .venv-vllm

.PHONY: demo test test-c test-python test-oldest test-newest test-matrix test-gpu test-arm stress soak lint format bench clean
.DELETE_ON_ERROR:

demo: .venv/package.done .venv/torch.done
	$(BIN)/python examples/demo.py

test: test-c fuzz test-python test-oldest test-newest

test-c: test-c-plain test-c-asan test-c-tsan

OPTIONS_plain := -DSIDETRACE_PYTHON=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
QUICK_TO_BUILD := -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1"
OPTIONS_asan := $(QUICK_TO_BUILD)
OPTIONS_tsan := $(QUICK_TO_BUILD)
SANITIZE_asan := address,undefined
SANITIZE_tsan := thread
# Sanitizers of 2023 and before fail at random where the kernel spreads mappings widely.
CTEST := $(shell setarch -R true 2>/dev/null && echo setarch -R) ctest --output-on-failure
export TSAN_OPTIONS := atexit_sleep_ms=0 halt_on_error=1

# The vendors' headers come with PyTorch's packages.
build-%: .venv/torch.done | tools-test
	cmake -S . -B build/$* -DSIDETRACE_TESTS=ON -DSIDETRACE_WERROR=ON -DPython_EXECUTABLE=$(BIN)/python \
		-DSIDETRACE_SANITIZE=$(SANITIZE_$*) $(OPTIONS_$*)
	cmake --build build/$* --parallel $(JOBS)

test-c-%: build-%
	cd build/$* && $(CTEST) --parallel $(JOBS)

test-arm: | tools-arm
	PKG_CONFIG_LIBDIR=/usr/lib/aarch64-linux-gnu/pkgconfig cmake -S . -B build/arm -DSIDETRACE_TESTS=ON \
		-DSIDETRACE_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64
	cmake --build build/arm --parallel $(JOBS)
	cd build/arm && UNDER_QEMU=1 ctest --output-on-failure --parallel $(JOBS)

stress: build-tsan .venv/package.done
	cd build/tsan && STRESS_CAPTURES=10000 $(CTEST) --tests-regex stress
	$(BIN)/python tests/python/sampler_stress.py 600

soak: .venv/package.done .venv/test.done
	$(BIN)/python bench/soak.py
	STALL_SECONDS=60 $(BIN)/pytest -q tests/python/test_storage.py -k stall

# Reordered by their number of tests, the slowest files would come last.
IN_PARALLEL := -n $(JOBS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-python: .venv/package.done .venv/test.done | tools-test tools-prometheus
	$(BIN)/pytest -q $(IN_PARALLEL)

PYTORCH_TESTS := -m "not peers" $(wildcard tests/python/test_pytorch*.py) \
	$(addprefix tests/python/test_,drop_in.py hooks.py memory.py step_on.py)

# The oldest supported PyTorch, on the oldest supported Python that this machine has.
test-oldest: .venv-oldest/package.done .venv-oldest/test.done
	.venv-oldest/bin/pytest -q $(IN_PARALLEL) $(PYTORCH_TESTS) \
		tests/python/test_events.py tests/python/test_stacks.py tests/python/test_samples*.py

# From 3.12 on, Python reports its calls in another way.
test-newest: .venv-newest/package.done .venv-newest/test.done
	.venv-newest/bin/pytest -q -m "not peers" tests/python/test_stacks.py tests/python/test_interpreter.py \
		tests/python/test_step_on.py tests/python/test_samples*.py

# Each Python keeps its stacks in another way, and the last in one that sidetrace does not know.
SAMPLED_PYTHONS := 3.14 3.14t 3.15

test-samples-%: | tools-build
	@if python=$$(scripts/find-python $* build/python-$*); then \
		set -ex; [ -d .venv-$* ] || $$python -m venv .venv-$*; \
		.venv-$*/bin/pip install -q -r requirements/test-newest.txt; \
		.venv-$*/bin/pip install -q --force-reinstall .; \
		.venv-$*/bin/pytest -q -m "not peers" tests/python/test_samples*.py; \
		.venv-$*/bin/pytest -q tests/python/test_reaching.py -k TestAttach; \
	else \
		echo "SKIPPED: samples on Python $*. Put python$* or micromamba on PATH."; \
	fi

test-matrix: $(SAMPLED_PYTHONS:%=test-samples-%)

.PHONY: test-0.1.0 test-releases test-lightning test-ray test-jupyter test-vllm
test-matrix: test-0.1.0 test-releases test-lightning test-ray test-jupyter test-vllm

# Release 0.1.0 as the other end of the protocol, and as the package above this library.
test-0.1.0: .venv-0.1.0/release.done .venv/package.done .venv/test.done
	RELEASE_0_1_0=$(CURDIR)/.venv-0.1.0 $(BIN)/pytest -q tests/python/test_release_matrix.py
	RELEASE_0_1_0=$(CURDIR)/.venv-0.1.0 $(BIN)/pytest -q tests/python/test_reduce.py -k cannot_reduce

PYTORCH_RELEASES := 2.4.1 2.5.1 2.6.0 2.7.1 2.8.0 2.9.1 2.10.0 2.11.0 2.12.1 2.13.0 2.14.1 2.15.0 2.16.0

# .venv-xla has PyTorch 2.9.
test-releases: $(foreach venv,.venv .venv-torch27 .venv-xla,$(venv)/package.done $(venv)/test.done) venv-torch211
	scripts/pytorch-headers build/pytorch-headers $(PYTORCH_RELEASES)
	PYTORCH_HEADERS=$(CURDIR)/build/pytorch-headers $(BIN)/pytest -q -n $(JOBS) tests/python/test_pytorch_observer.py -k offset
	.venv-torch27/bin/pytest -q $(IN_PARALLEL) $(PYTORCH_TESTS)
	.venv-xla/bin/pytest -q $(IN_PARALLEL) $(PYTORCH_TESTS)
	@if [ -x $(PYTHON_TORCH211) ]; then \
		set -ex; trap '$(PYTHON_TORCH211) -m pip uninstall -qy sidetrace' EXIT; \
		$(PYTHON_TORCH211) -m pip install -q .; \
		$(PYTHON_TORCH211) -m pytest -q $(IN_PARALLEL) $(PYTORCH_TESTS); \
	else \
		echo "SKIPPED: PyTorch 2.11. Put python3.12 or micromamba on PATH."; \
	fi

# These go beside the main environment, which then stays as `make test` has it.
test-lightning: .venv/package.done .venv/test.done
	$(BIN)/pip install -q --no-compile --no-deps --upgrade -r requirements/lightning.txt --target build/lightning
	PYTHONPATH=$(CURDIR)/build/lightning $(BIN)/pytest -q tests/python/test_replace_profiler.py \
		tests/python/test_frameworks.py -k lightning

build/%/install.done: requirements/%.txt | .venv/pyvenv.cfg
	$(BIN)/pip install -q --no-compile --no-warn-conflicts --upgrade -r $< --target $(@D)
	touch $@

test-ray test-jupyter: test-%: .venv/package.done .venv/test.done build/%/install.done
	PYTHONPATH=$(CURDIR)/build/$* $(BIN)/pytest -q tests/python/test_frameworks.py -k $*

.venv-vllm/vllm.done: requirements/vllm.txt .venv-vllm/pyvenv.cfg
	scripts/install-vllm .venv-vllm
	touch $@

test-vllm: .venv-vllm/vllm.done .venv-vllm/package.done
	.venv-vllm/bin/pytest -q tests/python/test_frameworks.py -k vllm

test-matrix: test-torch-xla

# The tests run beside JAX and XProf, which read the traces, and their jobs beside torch_xla.
.PHONY: test-torch-xla
test-torch-xla: .venv/package.done .venv/test.done .venv-xla/package.done .venv-xla/test.done
	TORCH_XLA_ENVIRONMENT=$(CURDIR)/.venv-xla $(BIN)/pytest -q $(IN_PARALLEL) -k torch_xla \
		tests/python/test_xla_source.py tests/python/test_xla_findings.py

# With the machine's own Python and PyTorch, and no network. It needs CMake and the compilers.
# The package is laid out by the rules that make the wheel.
GPU_BUILD ?= $(CURDIR)/build/gpu
GPU_ARCHIVE ?= $(GPU_BUILD)/cupti-recording.tar
GPU_SITE = $(GPU_BUILD)/site
BEGAN := $(shell date +%s)
HAS_ZLIB_HEADER = $(shell echo 'z_stream stream;' | $(CC) -include zlib.h -fsyntax-only -x c - 2>/dev/null && echo yes)
WITHOUT_ZLIB_HEADER = -DZLIB_INCLUDE_DIR=$(CURDIR)/tests/gpu/zlib -DZLIB_LIBRARY=$$($(CC) -print-file-name=libz.so.1)

test-gpu: export PATH := $(MACHINE_PATH)
test-gpu: export SIDETRACE_CACHE ?= $(GPU_BUILD)/addon-cache
test-gpu: export PYTHONPATH := $(GPU_SITE)$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	cmake -S . -B $(GPU_BUILD) -DSKBUILD=ON -DSKBUILD_SCRIPTS_DIR=bin -DSKBUILD_DATA_DIR=. -DSIDETRACE_GPU_TRIAL=ON \
		-DPython_EXECUTABLE=$$($(PYTHON) -c "import sys; print(sys.executable)") \
		$(if $(HAS_ZLIB_HEADER),,$(WITHOUT_ZLIB_HEADER))
	cmake --build $(GPU_BUILD) --parallel $(JOBS) >/dev/null
	rm -rf $(GPU_SITE) && mkdir $(GPU_SITE) && cp -r python/sidetrace $(GPU_SITE)
	cmake --install $(GPU_BUILD) --prefix $(GPU_SITE) >/dev/null
	-timeout 150 $(GPU_SITE)/bin/sidetrace doctor --python $(PYTHON)
	$(PYTHON) tests/gpu/trial.py --began $(BEGAN) --command $(GPU_SITE)/bin/sidetrace --archive $(GPU_ARCHIVE) \
		--recorder $(GPU_BUILD)/tests/gpu/libcupti_recorder.so --directory $(GPU_BUILD)/trial $(TRIAL)

# Python 3.12 with PyTorch 2.11 and no sidetrace. Without that Python there is none, and its users skip.
.PHONY: venv-torch211
venv-torch211:
	@if python=$$(scripts/find-python 3.12 build/python-3.12); then \
		set -ex; [ -d .venv-torch211 ] || $$python -m venv .venv-torch211; \
		.venv-torch211/bin/pip install -q --no-compile -r requirements/test-torch211.txt; \
	fi

PYTHON_TORCH211 := $(CURDIR)/.venv-torch211/bin/python

# `make test-gpu` on the fakes, with Python 3.12 and PyTorch 2.11, and without a network or zlib's header.
.PHONY: rehearse-gpu
test-matrix: rehearse-gpu
rehearse-gpu: .venv/package.done .venv/test.done venv-torch211
	@if [ -x $(PYTHON_TORCH211) ]; then \
		set -ex; GPU_MACHINE_PYTHON=$(PYTHON_TORCH211) $(BIN)/pytest -q tests/python/test_gpu_trial.py -k bare; \
	else \
		echo "SKIPPED: the rehearsal of test-gpu. Put python3.12 or micromamba on PATH."; \
	fi

# PyTorch's own tests of torch.profiler, with sidetrace's in its place.
SUITE := $(CURDIR)/build/pytorch-suite

.PHONY: test-pytorch-suite
test-matrix: test-pytorch-suite
test-pytorch-suite: export SIDETRACE_CACHE ?= $(CURDIR)/build/addon-cache
test-pytorch-suite: venv-torch211 | tools-test
	@if [ -x $(PYTHON_TORCH211) ]; then \
		set -ex; rm -rf $(SUITE)/site; \
		$(PYTHON_TORCH211) -m pip install -q --no-compile --target $(SUITE)/site -r requirements/pytorch-suite.txt .; \
		PATH="$(SUITE)/site/bin:$$PATH" PYTHONPATH=$(SUITE)/site $(PYTHON_TORCH211) tests/python/pytorch_suite.py $(SUITE); \
	else \
		echo "SKIPPED: PyTorch's own tests. Put python3.12 or micromamba on PATH."; \
	fi

WHEEL_PYTHONS ?= 3.10 3.11 3.12 3.13 3.14 3.14t

.PHONY: wheels test-install
wheels: | tools-build
	PYTHON=$(PYTHON) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/build-wheels $(WHEEL_PYTHONS)

test-matrix: test-install
test-install: wheels .venv/test.done
	WHEEL_PYTHONS="$(WHEEL_PYTHONS)" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/pytest -q tests/python/test_distributions.py

FUZZ_RUNS ?= 10000
FUZZ_SEED ?= 1

.PHONY: fuzzers fuzz
fuzzers: | tools-test
	cmake -S . -B build/fuzz -DSIDETRACE_FUZZ=ON -DCMAKE_C_COMPILER=clang $(QUICK_TO_BUILD) \
		-DFUZZ_RUNS=$(FUZZ_RUNS) -DFUZZ_SEED=$(FUZZ_SEED)
	cmake --build build/fuzz --target fuzzers --parallel $(JOBS)

fuzz: fuzzers
	cd build/fuzz && $(CTEST) --parallel $(JOBS)

.PHONY: lint-python lint-cpp lint-c
lint: lint-python lint-cpp lint-c

lint-python: .venv/test.done
	ruff format --check .
	ruff check .
	mypy

# How far the static analyzer follows each function. Its own default, 225000, takes six times as long.
ANALYZER_NODES ?= 20000
TIDY := clang-tidy --quiet $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES))

lint-c: .venv/test.done build-plain
	clang-format --dry-run --Werror $(C_FILES)
	echo $(filter %.c,$(C_FILES)) | xargs -n 8 -P $(JOBS) $(TIDY) -p build/plain

lint-cpp: .venv/test.done
	$(TIDY) $(filter %.cpp,$(C_FILES)) -- -std=c++20 -DNDEBUG -Wall -Wextra -fno-access-control -Wno-invalid-offsetof -Iinclude \
		-isystem $$(echo .venv/lib/*/site-packages/torch/include) -DWITH_CUDA_HEADERS -DWITH_GROUP_HOOKS \
		-isystem $$(echo .venv/lib/*/site-packages/triton/backends/nvidia/include)

format: .venv/test.done
	clang-format -i $(C_FILES)
	ruff format .

bench: .venv/package.done .venv/test.done .venv/bench.done | tools-bench
	$(BIN)/python bench/run.py $(ONLY)

clean:
	rm -rf build dist .venv $(OTHER_VENVS) .venv-0.1.0 .venv-torch211 $(SAMPLED_PYTHONS:%=.venv-%)

.PHONY: tools-build tools-test tools-bench tools-arm
tools-build tools-test tools-bench tools-arm:
	@scripts/system-packages $(@:tools-%=%)

.PHONY: tools-prometheus
tools-prometheus: | tools-test
	@scripts/install-prometheus $(CURDIR)/build/prometheus

.venv/pyvenv.cfg .venv-torch27/pyvenv.cfg .venv-xla/pyvenv.cfg .venv-vllm/pyvenv.cfg .venv-0.1.0/pyvenv.cfg: | tools-build
	$(PYTHON) -m venv $(@D)

.venv-oldest/pyvenv.cfg .venv-newest/pyvenv.cfg: .venv-%/pyvenv.cfg: | tools-build
	$$(scripts/$*-python $(PYTHON)) -m venv .venv-$*

.venv/package.done $(OTHER_VENVS:=/package.done): %/package.done: $(PACKAGE_FILES) %/pyvenv.cfg | tools-build
	$*/bin/pip install -q --force-reinstall .
	touch $@

.venv/package.done: .venv/torch.done

.venv/torch.done: requirements/torch.txt .venv/pyvenv.cfg
	$(BIN)/pip install -q --no-compile -r $<
	touch $@

.venv/test.done: requirements/test.txt requirements/peers.txt requirements/cupti.txt .venv/torch.done
	$(BIN)/pip install -q --no-compile -r requirements/test.txt
	$(BIN)/pip install -q --no-compile --no-deps -r requirements/peers.txt
	for package in $$(grep -v '^#' requirements/cupti.txt); do release=$${package#*==}; \
		$(BIN)/pip install -q --no-deps --upgrade $$package \
			--target $$(echo .venv/lib/*/site-packages)/cupti-$${release%.*} || exit; \
	done
	touch $@

.venv/bench.done: requirements/bench.txt .venv/pyvenv.cfg
	$(BIN)/pip install -q -r $<
	touch $@

$(OTHER_VENVS:=/test.done): .venv-%/test.done: requirements/test-%.txt .venv-%/pyvenv.cfg
	.venv-$*/bin/pip install -q --no-compile -r $<
	touch $@

# A shallow clone or a source archive lacks the commit. The tests that need it then skip.
COMMIT_0_1_0 := 64c68dde668374af24253a3c2acb0a0a60f01dc5

.venv-0.1.0/release.done: .venv-0.1.0/pyvenv.cfg
	if git cat-file -e $(COMMIT_0_1_0) 2>/dev/null; then \
		git archive --prefix=source/ $(COMMIT_0_1_0) | tar -x -C $(@D) \
		&& $(@D)/bin/pip install -q $(@D)/source && touch $@; \
	fi
