#!/usr/bin/env bash
# Installs the latest commit three ways, each in a new environment:  scripts/check_installs.sh PYTHON...
# Each Python compiles the kernels three times. On x86-64 the wheel also runs on an old CPU, which needs qemu-user.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" clone

for python in "$@"; do
    rm -rf dist
    "$python" -m venv --clear tools
    tools/bin/pip install --quiet build
    tools/bin/python -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
    for source in dist/*.whl dist/*.tar.gz "git+file://$work/clone"; do
        echo "$("$python" --version): $source"
        "$python" -m venv --clear installed
        installed/bin/pip install --quiet --no-cache-dir "$source"
        installed/bin/python clone/scripts/check_installed.py
        if [[ $source == *_x86_64.whl ]]; then
            echo "The same on a CPU without AVX"
            env -u OPENBLAS_CORETYPE qemu-x86_64 -cpu Nehalem,check=off installed/bin/python -m minirt demo >/dev/null
        fi
    done
done
