# Shared by the checks that build a copy of the tree. They set `python`, and `work` to a folder of their own.

need() {  # need PACKAGES COMMAND...
    "${@:2}" >/dev/null 2>&1 || { echo "this check needs $1" >&2; exit 1; }
}

# The copy keeps its own build folder, and tar keeps the files' times, so a second run compiles only what changed.
enter_copy() {
    mkdir -p "$work"
    find "$work" -mindepth 1 -maxdepth 1 -type d ! -name build -exec rm -rf {} +
    tar -c --exclude='*.so' --exclude=__pycache__ minirt tests scripts benchmarks docs examples \
        setup.py pyproject.toml ./*.md LICENSE | tar -x -C "$work"
    cd "$work"
}

build_copy() {  # build_copy VARIABLE=VALUE...
    enter_copy
    env "$@" "$python" setup.py --quiet build_ext --inplace
}
