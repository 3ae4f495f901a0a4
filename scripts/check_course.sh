#!/usr/bin/env bash
# The course as a student meets it: from a wheel, in a bare environment outside the checkout.
#   scripts/check_course.sh [FOLDER]     which keeps the notebooks that were run, with their pictures
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=${1:-$(mktemp -d)}
[ $# -gt 0 ] || trap 'rm -rf "$work"' EXIT
mkdir -p "$work" && cd "$work"
unset PYTHONPATH
export XDG_CACHE_HOME=$PWD/cache

"${PYTHON:-python3}" -m venv venv
export PATH=$PWD/venv/bin:$PATH
pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
wheel=$(echo wheels/minirt-*.whl)
bytes=$(stat -c %s "$wheel")
echo "the wheel has $bytes bytes"
[ "$bytes" -lt 5000000 ]
pip install --quiet "$wheel[lessons]"
python "$checkout/scripts/check_installed.py"
minirt emulate -- minirt check --device cuda --kernel Relu=map --cases 3

minirt lessons starters
minirt lessons solutions --solutions
minirt grade solutions
minirt grade starters --json >starters.json && exit 1
python -c 'import json; assert not any(mark["right"] for mark in json.load(open("starters.json"))["exercises"])'
jupyter execute --inplace {starters,solutions}/*.ipynb
