#!/usr/bin/env bash
# Tests the builds for CPUs that this x86-64 machine is not:  scripts/emulate.sh PYTHON avx512|avxvnni|arm|old-x86 [MODEL...]
# docs/instruction-sets.md says what each does. The extensions in place must be built: they give the models' results.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
target=$2
shift 2
work=$PWD/build/emulated-$target
suite=(-m pytest -q -p no:cacheprovider tests/backends/cpu/test_{properties,page_ends,integer_packing}.py)
suite+=(tests/graph/test_random_graphs.py::test_plans_agree_with_the_references tests/compiler/test_pipelines.py)
suite+=(tests/backends/cpu/test_windows.py)
unset MINIRT_ISA

source scripts/common.sh

check_models() {  # check_models INSTRUCTION_SET PYTHON_COMMAND...
    "${@:2}" -m tests._kernels.emulation.models check "$work" "$1"
}

mkdir -p "$work"
"$python" -m tests._kernels.emulation.models record "$work" minirt/cli/digits/model.onnx "$@"
export PYTHONPATH=.

case $target in
avx512)
    need libsimde-dev gcc -E -include simde/x86/avx512/dpbusd.h -x c /dev/null
    build_copy MINIRT_BUILD_ISA=avx512 CC="$work/tests/_kernels/emulation/avx512/cc"
    check_models avx512 "$python"
    "$python" "${suite[@]}"
    ;;
avxvnni)
    need libsimde-dev gcc -E -include simde/x86/avx512/dpbusd.h -x c /dev/null
    build_copy MINIRT_BUILD_ISA=avxvnni CPPFLAGS="-include $work/tests/_kernels/emulation/avxvnni.h"
    check_models avxvnni "$python"
    "$python" "${suite[@]}"
    ;;
arm)
    need llvm-19 llvm-mca-19 --version
    need qemu-user qemu-aarch64 --version
    need "gcc-aarch64-linux-gnu and libc6-dev-arm64-cross" aarch64-linux-gnu-gcc -E -include stdio.h -x c /dev/null
    root=$PWD/build/arm-python
    [ -f "$root/complete" ] || bash scripts/arm_python.sh "$python" "$root"
    headers="-I$root/usr/include/$(readlink "$root/usr/bin/python3") -idirafter $root/usr/include"
    build_copy CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" CPPFLAGS="$headers" SETUPTOOLS_EXT_SUFFIX=.so
    unset PYTHONDONTWRITEBYTECODE OPENBLAS_CORETYPE  # compiling is slow in an emulator, and the cores differ
    export OPENBLAS_NUM_THREADS=1
    arm_python=(qemu-aarch64 -L "$root" "$root/usr/bin/python3")
    export QEMU_CPU=cortex-a76
    check_models neondot "${arm_python[@]}"
    "${arm_python[@]}" "${suite[@]}" -k "neondot or not (neon or portable)"
    export QEMU_CPU=cortex-a53  # has no dot product
    check_models neon "${arm_python[@]}"
    "${arm_python[@]}" "${suite[@]}"
    "$python" -m scripts.check_registers --objdump aarch64-linux-gnu-objdump
    "$python" -m scripts.estimate_arm minirt/_kernels/built
    ;;
old-x86)
    need qemu-user qemu-x86_64 --version
    unset OPENBLAS_CORETYPE
    for pair in Nehalem:portable SandyBridge:portable Haswell,-xsave:portable Haswell:avx2; do
        check_models "${pair#*:}" qemu-x86_64 -cpu "${pair%:*},check=off" "$python"
    done
    ;;
*)
    echo "the target is avx512, avxvnni, arm or old-x86, not $target" >&2
    exit 1
    ;;
esac
