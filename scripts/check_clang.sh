#!/usr/bin/env bash
# Builds with Clang, as macOS does:  scripts/check_clang.sh PYTHON
# The x86-64 build runs the kernels' tests and the register check, and the arm64 one the register check.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
clang=${CLANG:-clang}
work=$PWD/build/clang
source scripts/common.sh
need clang "$clang" --version
need "gcc-aarch64-linux-gnu and libc6-dev-arm64-cross" aarch64-linux-gnu-gcc -E -include stdio.h -x c /dev/null
root=$PWD/build/arm-python
[ -f "$root/complete" ] || bash scripts/arm_python.sh "$python" "$root"
export PYTHONPATH=.

(
    build_copy CC="$clang" LDSHARED="$clang -shared"
    "$python" -m scripts.check_registers
    "$python" -m pytest -q -p no:cacheprovider tests/backends/cpu tests/graph/test_random_graphs.py
)

work=$PWD/build/clang-arm
cross="$clang --target=aarch64-linux-gnu"
headers="-I$root/usr/include/$(readlink "$root/usr/bin/python3") -idirafter $root/usr/include"
tiled=$(echo {gemm,depthwise}_neon {integer_gemm,rounded_gemm,integer_block,float_block}_{neon,neondot} | tr ' ' ,)
build_copy CC="$cross" LDSHARED="$cross -shared" CPPFLAGS="$headers" MINIRT_ONLY="$tiled"
"$python" -m scripts.check_registers --objdump aarch64-linux-gnu-objdump
