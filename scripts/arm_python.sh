#!/usr/bin/env bash
# Unpacks Debian's Python for 64-bit ARM, with the packages that the tests need:  scripts/arm_python.sh PYTHON FOLDER
# apt keeps its lists in the folder, so this needs no root and changes nothing else on the machine.
set -euo pipefail
python=$1
root=$2

mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1)
apt+=(-o "Dir::State=$root/apt" -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt")
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3")
"$python" -m pip install --quiet --target "$root/usr/lib/python3/dist-packages" --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
    numpy flatbuffers ml_dtypes pytest
touch "$root/complete"
