#!/usr/bin/env bash
# Builds, tests, sanitizes and benchmarks on a GPU machine, with no network:  scripts/check_gpu.sh [MODEL...]
# It needs nvcc, a Python with PyTorch, and what `make gpu-wheels` left in build/gpu-wheels. Logs go to $OUT.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-build/gpu-report}
packages=$PWD/build/gpu-packages
python=${PYTHON:-python3}
mkdir -p "$out"
export PYTHONPATH=$PWD:$packages${PYTHONPATH:+:$PYTHONPATH} ORT_DISABLE_TELEMETRY=1
export PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

# Each stage has a limit, so that the whole ends within ten minutes, and a slow stage does not cost the later ones.
stage() {
    local name=$1 limit=$2 start=$SECONDS
    shift 2
    timeout --kill-after=2 "$limit" "$@" >"$out/$name.log" 2>&1
    local status=$?
    echo "== $name: $([ $status = 0 ] && echo passed || echo "FAILED with status $status") after $((SECONDS - start)) s"
    tail -n "$([ $status = 0 ] && echo 12 || echo 40)" "$out/$name.log"
    return $status
}

stage install 45 "$python" -m pip install --no-index --no-deps --upgrade --target "$packages" build/gpu-wheels/*.whl &&
    stage build 150 "$python" setup.py --quiet build_ext --inplace &&
    stage device 15 "$python" -c 'import minirt; print(minirt.Tensor([1.0], device="cuda") * 2)' || exit 1

failed=0
tests=("$python" -m pytest -q -m gpu)
stage tests 130 "${tests[@]}" tests/backends/cuda || failed=1
# The kernels are in the cache by now. The suite's own guards see the writes that stay within the arena.
for tool in memcheck racecheck; do
    stage $tool 60 compute-sanitizer --tool $tool --error-exitcode 1 \
        "${tests[@]}" tests/backends/cuda/test_properties.py || failed=1
done
stage benchmark 120 "$python" -m benchmarks.gpu --json "$out/benchmark.json" "$@" || failed=1
exit $failed
