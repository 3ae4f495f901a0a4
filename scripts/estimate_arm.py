"""Estimates how near the inner loops of an ARM build come to the peak of a Cortex-A76, with llvm-mca.

    python -m scripts.estimate_arm [--mca PROGRAM] FOLDER

LLVM describes the Cortex-A76 as a Cortex-A57, so this uses the model of its server twin, the Neoverse N1, from LLVM 17
on. Either does two multiply-adds or dot products in a cycle. The estimate takes every load to hit the L1 cache.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from scripts.check_registers import EXPAND, Tile, copies_of, disassemble, functions_in

PRODUCTS_PER_CYCLE = 2
GOAL = 0.8
PASSES = 200
LOOPS = {  # the build, the function that holds the loop, its tile, and the instruction of its products
    "float32 GEMM": ("gemm_neon", "multiply_region", Tile(24, 24), "fmla"),
    "int8 GEMM": ("integer_gemm_neondot", "multiply_region", Tile(24, 24), "sdot"),
    "float32 block, expand": ("float_block_neondot", EXPAND, Tile(24, 24), "fmla"),
    "int8 block, expand": ("integer_block_neondot", EXPAND, Tile(24, 24), "sdot"),
    "float32 block, 5x5 depthwise": ("float_block_neondot", "convolve_rows", Tile(8, 40, skips=True), "fmla"),
    "int8 block, 5x5 depthwise": ("integer_block_neondot", "convolve_rows", Tile(8, 16), "sdot"),
}


def cycles_of(code: list[str], mca: str) -> float:
    source = "\n".join(["loop:", *(re.sub(r"[0-9a-f]+ <.*", "loop", line) for line in code)])
    command = [mca, "-mtriple=aarch64", "-mcpu=neoverse-n1", f"-iterations={PASSES}", "-all-views=0", "-summary-view"]
    report = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / PASSES


def main() -> int:
    parser = argparse.ArgumentParser(description="Estimate the speed of the inner loops on a Cortex-A76.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mca", default="llvm-mca-19")
    arguments = parser.parse_args()
    worst = 1.0
    for name, (build, holder, tile, product) in LOOPS.items():
        (library,) = arguments.folder.glob(f"{build}.*so")
        listing, syntax = disassemble(library, "aarch64-linux-gnu-objdump")
        loops = [blocks[at].code for blocks, at in copies_of(tile, functions_in(listing, holder, syntax))]
        cycles = [cycles_of(code, arguments.mca) for code in loops if any(product in line for line in code)]
        shares = sorted(tile.products / PRODUCTS_PER_CYCLE / each for each in cycles) or [0]
        print(f"{name:32}", *(f"{share:.0%}" for share in shares))
        worst = min(worst, shares[0])
    return worst < GOAL


if __name__ == "__main__":
    sys.exit(main())
