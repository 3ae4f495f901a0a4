#!/usr/bin/env bash
# What to run on a GPU machine, with no network. Each part stands alone, and ends within ten minutes.
#   scripts/check_gpu.sh [tests]                  the tests, and the sanitizers
#   scripts/check_gpu.sh benchmark [ARGUMENT...]  the launch counts, and benchmarks/gpu.py with these arguments
# CONTRIBUTING.md says what the machine needs. Logs go to $OUT as they are written.
set -uo pipefail
cd "$(dirname "$0")/.."
part=${1:-tests}
if [[ $part != tests && $part != benchmark ]]; then
    echo "usage: $0 [tests | benchmark [ARGUMENT...]]" >&2
    exit 2
fi
out=${OUT:-build/gpu-report}
packages=$PWD/build/gpu-packages
python=${PYTHON:-python3}
deadline=${SECONDS_ALLOWED:-540}
mkdir -p "$out"
export PYTHONPATH=$PWD:$packages${PYTHONPATH:+:$PYTHONPATH} ORT_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1
export PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

# A stage gets a share of the time that is left, in percent. It is stopped as by Ctrl-C, which leaves a traceback.
failed=0
stage() {
    local name=$1 limit=$(((deadline - SECONDS) * $2 / 100)) start=$SECONDS
    shift 2
    timeout --signal=INT --kill-after=5 "$((limit > 1 ? limit : 1))" "$@" >"$out/$name.log" 2>&1
    local status=$?
    [ $status = 0 ] || failed=1
    echo "== $name: $([ $status = 0 ] && echo passed || echo "FAILED with status $status") after $((SECONDS - start)) s"
    tail -n "$([ $status = 0 ] && [ "$name" != benchmark ] && echo 4 || echo 80)" "$out/$name.log"
    return $status
}

# The GPU needs none of the CPU's fast kernels.
set_up() {
    "$1" -m pip install --quiet --no-index --no-deps --upgrade --target "$2" build/gpu-wheels/*.whl &&
        MINIRT_BUILD_ISA=portable "$1" setup.py --quiet build_ext --inplace
}
export -f set_up
stage setup 50 bash -c 'set_up "$@"' - "$python" "$packages" || exit 1
stage device 20 "$python" -c 'import minirt; print(minirt.Tensor([1.0], device="cuda") * 2)'

if [ "$part" = benchmark ]; then
    stage launches 30 "$python" -m benchmarks.launches
    stage benchmark 100 "$python" -m benchmarks.gpu --json "$out/benchmark.json" "${@:2}"
    exit $failed
fi

tests=("$python" -m pytest -q -m gpu -p tests.report_at_once -o faulthandler_timeout=120)
stage tests 60 "${tests[@]}" --numprocesses auto --maxprocesses 8 tests/backends/cuda
if [ -z "${MINIRT_EMULATED_GPUS:-}" ]; then # the emulator is its own sanitizer
    # The kernels are in the cache by now. The suite's own guards see the writes that stay within the arena.
    sanitized=(--error-exitcode 1 "${tests[@]}" tests/backends/cuda/test_properties.py)
    stage memcheck 50 compute-sanitizer --tool memcheck "${sanitized[@]}"
    stage racecheck 100 compute-sanitizer --tool racecheck "${sanitized[@]}"
fi
exit $failed
