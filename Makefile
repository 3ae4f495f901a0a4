# Every target sets up what it needs in .venv. Only Python 3.11 or later and a C compiler must be there already.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
NATIVE_SOURCES := $(shell find minirt/_kernels -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')
CYTHON_SOURCES := $(filter-out %.h,$(NATIVE_SOURCES)) $(wildcard minirt/native/*.pxd minirt/course/lessons/*.pyx minirt/course/lessons/*.pxi tests/plugins/*.pyx)
FLAG_SOURCES := setup.py minirt/_kernels/compiler_flags.py

# How many times the usual number of random cases the long runs try.
EFFORT ?= 10
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# `make test PARALLEL=` runs the tests in one process, as a debugger needs.
PARALLEL ?= --numprocesses auto --maxprocesses 8 --dist worksteal

export ORT_DISABLE_TELEMETRY := 1
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.PHONY: all demo test lint bench docs check-full check-sanitizers check-pool
.PHONY: check-fuzz check-service check-avx512 check-avxvnni check-arm check-old-x86 check-oldest check-course check-cuda
.PHONY: check-clang check-windows check-workflows windows-wheel gpu-wheels clean

# Bytecode too, since PYTHONDONTWRITEBYTECODE would otherwise make every start compile the package.
all: build/extensions.stamp
	"$(BIN)/python" -m compileall -q minirt

# Only for this CPU, which takes a third of the time.
demo: | .venv/base.stamp
	@echo "Compiling the kernels for this CPU"
	MINIRT_BUILD_ISA=native "$(BIN)/python" setup.py --quiet build_ext --inplace
	"$(BIN)/minirt" demo

test: all .venv/test.stamp
	"$(BIN)/python" -m pytest $(PARALLEL) $(ARGS)

# mypy reads the types of the packages that the benchmarks import.
lint: .venv/lint.stamp .venv/test.stamp
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	PATH="$(BIN):$$PATH" cython-lint $(CYTHON_SOURCES)
	"$(BIN)/mypy"

bench: all .venv/test.stamp .venv/openvino.stamp
	"$(BIN)/python" -m benchmarks.race $(ARGS)

docs: all
	"$(BIN)/python" -m scripts.ops_page

# check-service takes times, so it runs alone. The others run side by side, the longest first.
check-full: check-service .venv/pycuda.stamp
	$(MAKE) --jobs $(JOBS) --keep-going --output-sync=target \
		check-windows check-arm check-clang check-cuda check-fuzz check-sanitizers check-avx512 check-avxvnni \
		check-old-x86 check-oldest check-course check-pool check-workflows

check-sanitizers: .venv/test.stamp
	bash scripts/sanitize.sh "$(BIN)/python" tests/backends/cpu

# The tests with the lowest versions that pyproject.toml allows, which hide those in .venv.
check-oldest: all .venv/test.stamp
	rm -rf build/oldest
	"$(BIN)/python" -m pip install --quiet --no-deps --target build/oldest $$("$(BIN)/python" -c \
		'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])' | sed 's/>=/==/g')
	PYTHONPATH="$(CURDIR)/build/oldest" "$(BIN)/python" -m pytest $(PARALLEL) $(ARGS)

check-course:
	PYTHON=$(PYTHON) bash scripts/check_course.sh

check-pool:
	bash scripts/check_pool.sh

check-service: all .venv/test.stamp
	"$(BIN)/python" -m benchmarks.service

check-fuzz: all .venv/test.stamp
	MINIRT_TEST_EFFORT=$(EFFORT) "$(BIN)/python" -m pytest $(PARALLEL) --ignore tests/backends/cuda

# The builds for other CPUs, on emulators. MODELS adds files to the demo's model.
check-avx512 check-avxvnni check-arm check-old-x86: check-%: all .venv/test.stamp
	bash scripts/emulate.sh "$(BIN)/python" $* $(MODELS)

check-clang: .venv/test.stamp
	bash scripts/check_clang.sh "$(BIN)/python"

windows-wheel: | .venv/base.stamp
	"$(BIN)/python" -m pip install --quiet wheel
	bash scripts/windows.sh "$(BIN)/python" wheel

check-windows: windows-wheel
	bash scripts/windows.sh "$(BIN)/python" test $(PARALLEL) $(ARGS)

check-workflows:
	test -x build/actionlint/bin/actionlint || micromamba create --quiet --yes -p "$(CURDIR)/build/actionlint" -c conda-forge actionlint
	build/actionlint/bin/actionlint .github/workflows/*.yml

# The emulator under the real PyCUDA, and then the real nvcc. Neither needs a GPU.
check-cuda: all .venv/test.stamp .venv/pycuda.stamp
	CUDA_VISIBLE_DEVICES= MINIRT_TEST_EFFORT=$(EFFORT) "$(BIN)/python" -m pytest -m "not gpu" tests/backends/cuda
	MINIRT_TEST_EFFORT=$(EFFORT) "$(BIN)/python" -m tests.backends.cuda.nvcc_check
	"$(BIN)/minirt" emulate -- "$(BIN)/python" -m benchmarks.launches

# What scripts/check_gpu.sh needs on a machine with no network. PYTHON must be of that machine's version.
gpu-wheels:
	rm -rf build/gpu-wheels
	$(PYTHON) -m venv --clear build/gpu-venv
	bash scripts/build_pycuda.sh build/gpu-venv/bin/python build/gpu-wheels
	build/gpu-venv/bin/python -m pip download --quiet --only-binary :all: --dest build/gpu-wheels \
		setuptools cython flatbuffers ml_dtypes rich pytest pytest-xdist $(ALSO)
	rm build/gpu-wheels/numpy-*  # the machine's PyTorch keeps its own
	du -sh build/gpu-wheels

clean:
	rm -rf build dist minirt.egg-info minirt/_kernels/built/*.so

# setuptools rebuilds what a changed source touches, but does not notice changed flags.
build/extensions.stamp: $(FLAG_SOURCES) $(NATIVE_SOURCES) | .venv/base.stamp
	@echo "Compiling the kernels"
	"$(BIN)/python" setup.py --quiet build_ext --inplace $(if $(filter $(FLAG_SOURCES),$?),--force)
	@touch $@

.venv/base.stamp: pyproject.toml
	test -x "$(BIN)/pip" || $(PYTHON) -m venv .venv
	"$(BIN)/python" scripts/set_up_venv.py
	@touch $@

.venv/test.stamp .venv/lint.stamp: .venv/%.stamp: .venv/base.stamp
	"$(BIN)/python" scripts/set_up_venv.py $*
	@touch $@

.venv/pycuda.stamp: | .venv/base.stamp
	bash scripts/build_pycuda.sh "$(BIN)/python" build/pycuda
	"$(BIN)/python" -m pip install --quiet --no-index --find-links build/pycuda pycuda
	"$(BIN)/python" -m pip install --quiet nvidia-cuda-nvdisasm
	@touch $@

# Without its dependencies, which leaves its telemetry package out.
.venv/openvino.stamp: | .venv/base.stamp
	"$(BIN)/python" -m pip install --quiet --no-deps openvino
	@touch $@
