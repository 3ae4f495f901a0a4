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

# The copy keeps its own build folder, and tar keeps the files' times, so a second run compiles only what changed.
copy=$PWD/build/sanitized
mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
tar -c --exclude='*.so' --exclude=__pycache__ minirt tests setup.py pyproject.toml README.md LICENSE | tar -x -C "$copy"
# MINIRT_ONLY names the extensions that setup.py builds. The others are then the ordinary ones.
[ -z "${MINIRT_ONLY:-}" ] || cp minirt/_kernels/built/*.so "$copy/minirt/_kernels/built"
cd "$copy"
MINIRT_SANITIZE=address,undefined "$python" setup.py --quiet build_ext --inplace

# Python frees little at exit, so leak reports would be noise. --capture=sys lets a sanitizer's report through.
LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    PYTHONPATH=$copy "$python" -m pytest --capture=sys "$@"
