name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  linux-and-macos:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and test, as pyproject.toml says
        run: pipx run cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

  build-for-windows:
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: sudo apt-get update && sudo apt-get install --yes gcc-mingw-w64-x86-64-posix
      - run: make windows-wheel
        env:
          WINDOWS_PYTHON: ${{ matrix.python }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-windows-${{ matrix.python }}
          path: dist/*.whl

  test-on-windows:
    needs: build-for-windows
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: windows-2025
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel-windows-${{ matrix.python }}
          path: dist
      - run: python -m pip install "$(echo dist/*.whl)[test]"
      - run: python scripts/check_installed.py
      - name: Run the tests on the wheel
        run: rm -r minirt && python -m pytest --numprocesses auto
