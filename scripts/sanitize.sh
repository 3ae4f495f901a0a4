#!/usr/bin/env bash
# Runs tests under AddressSanitizer and UBSan:  scripts/sanitize.sh PYTHON [PYTEST_ARGUMENT...]
# The build happens in a copy of the tree, so the extensions in place stay fast.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
shift

# Python itself is not instrumented, so the runtime is preloaded. It finds C++'s `throw` only if that is loaded too.
preload=""
for library in libasan.so libstdc++.so.6; do
    path=$("${CC:-gcc}" -print-file-name=$library)
    if [ ! -f "$path" ]; then
        echo "${CC:-gcc} has no $library, which the sanitizer check needs" >&2
        exit 1
    fi
    preload="$preload $path"
done

work=$PWD/build/sanitized
source scripts/common.sh
enter_copy
MINIRT_SANITIZE=address,undefined "$python" setup.py --quiet build_ext --inplace

# Python frees little at exit, so leak reports would be noise. --capture=sys lets a sanitizer's report through.
LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    PYTHONPATH=$work "$python" -m pytest --capture=sys "$@"
