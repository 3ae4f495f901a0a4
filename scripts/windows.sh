#!/usr/bin/env bash
# Windows, from Linux:  scripts/windows.sh PYTHON wheel | test [PYTEST_ARGUMENT...] | run [PYTHON_ARGUMENT...]
# `wheel` cross-compiles one into dist/. `test` installs that into a Windows Python, and runs the tests under Wine.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
job=$2
shift 2
checkout=$PWD
version=${WINDOWS_PYTHON:-3.12}
tag=cp${version/./}
windows=$PWD/build/windows/python$version
packages=$windows/Lib/site-packages
work=$PWD/build/windows/$tag
source scripts/common.sh

install() {
    "$python" -m pip install --quiet --no-warn-conflicts --upgrade --target "$packages" \
        --platform win_amd64 --python-version "$version" --only-binary :all: "$@"
}

under_wine() {
    need "wine and wine64" wine --version
    # Not in the checkout, since it links to the root of the file system.
    export WINEPREFIX=${XDG_CACHE_HOME:-$HOME/.cache}/minirt/wine WINEDEBUG=-all
    # Wine's own C and C++ libraries and its WMI lack what Python and the peers need.
    # Its desktop would inherit a child's pipe, and hold it open.
    export WINEDLLOVERRIDES="ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;wbemprox,winedbg.exe,explorer.exe=d"
    [ -d "$WINEPREFIX" ] || { mkdir -p "$WINEPREFIX" && wine winecfg -v win10; }
    unset PYTHONDONTWRITEBYTECODE CC
    cat - | LC_ALL=C.UTF-8 wine "$windows/python.exe" "$@" 2>&1 | cat  # it cannot start with files as its streams
}

if [ ! -f "$windows/python.exe" ]; then
    need micromamba micromamba --version
    micromamba create --quiet --yes --prefix "$windows" --platform win-64 --channel conda-forge "python=$version"
    install numpy
fi

case $job in
wheel)
    compiler=x86_64-w64-mingw32-gcc-posix
    need gcc-mingw-w64-x86-64-posix $compiler --version
    enter_copy
    rm -f "$checkout/dist/"*-"$tag"-win_amd64.whl
    [ ! -d build ] || find build -type f -path "build/lib.*" ! -name "*.pyd" -delete  # files that the source no longer has
    # MinGW's own versions of these are slow, and its sine is wrong for large angles.
    mkdir -p build
    printf '%s\n' "LIBRARY ucrtbase.dll" EXPORTS sinf cosf expf logf log1pf powf fmodf >build/math.def
    x86_64-w64-mingw32-dlltool --input-def build/math.def --output-lib build/math.a
    libraries=$windows/python${version/./}.dll,build/math.a
    CC=$compiler LDSHARED="$compiler -shared -static -s" CPPFLAGS="-I$windows/include -I$packages/numpy/_core/include" \
        SETUPTOOLS_EXT_SUFFIX=.$tag-win_amd64.pyd "$python" setup.py --quiet \
        build_ext --link-objects "$libraries" bdist_wheel --plat-name win_amd64
    "$python" -m wheel tags --remove --python-tag "$tag" --abi-tag "$tag" dist/*.whl
    mkdir -p "$checkout/dist"
    mv dist/*.whl "$checkout/dist"
    needed=$(x86_64-w64-mingw32-objdump -p build/lib.*/minirt/_kernels/built/*.pyd | sed -n 's/.*DLL Name: //p' | sort -u)
    if grep -viE '^(kernel32|msvcrt|ucrtbase|python3[0-9]+)\.dll$' <<<"$needed"; then
        echo "the wheel needs these libraries, which Windows does not have" >&2
        exit 1
    fi
    ;;
test)
    wheel=$(echo "$checkout/dist/"*-"$tag"-win_amd64.whl)
    if ! cmp -s pyproject.toml "$windows/pyproject.toml"; then
        install "$wheel[test]" colorama  # which pip leaves out, since it runs on Linux
        cp pyproject.toml "$windows"
    fi
    install --no-deps "$wheel"
    enter_copy
    find minirt -name '*.py' -delete  # so that the wheel is what runs
    under_wine -m pytest -q -p no:cacheprovider "$@" </dev/null
    ;;
run)
    cd "$work"
    under_wine "$@"
    ;;
*)
    echo "the job is wheel, test or run, not $job" >&2
    exit 1
    ;;
esac
