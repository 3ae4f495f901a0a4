"""Checks that the hot tiles keep their sums in registers, by reading the machine code of the built extensions.

    python -m scripts.check_registers [--objdump PROGRAM] [FOLDER]

A tile's depth loop is a straight run of instructions that jumps back to its own start, and the number of
multiply-adds in it tells which tile it is. There are three ways to lose the registers, and all leave the results right:
the tile is not unrolled, so its loop is not there; the loop spills; or the sums go through the stack around the loop.
"""

import argparse
import heapq
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

BUILT = Path(__file__).parent.parent / "minirt" / "_kernels" / "built"
ACCUMULATORS = {"avx2": 12, "avxvnni": 12, "avx512": 24, "neon": 24, "neondot": 24}  # as in simd.h
EXPAND = "fill_row|run_slice|run_block"  # where a block's first layer is, or has been inlined
PRODUCTS_PER_SPILL = 20  # this many hide a store: the integer 5x5 tile is one register short with AVX2


@dataclass(frozen=True)
class Tile:
    sums: int
    products: int  # in one pass of its loop
    skips: bool = False  # its loop has a branch in it, around the products


def product_tiles(most_vectors: int, accumulators: int) -> list[Tile]:
    sizes = {rows * vectors for rows in range(4, 9) for vectors in range(1, most_vectors + 1)}
    return [Tile(size, size) for size in sorted(sizes) if 8 <= size <= accumulators]


def hot_tiles(instruction_set: str) -> dict[str, dict[str, list[Tile]]]:
    """For each family, its tiles under a pattern for the names of the functions that hold them."""
    accumulators = ACCUMULATORS[instruction_set]
    integers = {"multiply_region": product_tiles(2 + accumulators // 24, accumulators)}
    expand = {EXPAND: [Tile(accumulators, accumulators)]}
    words_of_five_taps = (3,) if instruction_set in ("avx2", "neon") else (2, 3)
    return {
        "gemm": {"multiply_region": product_tiles(3, accumulators)},
        "integer_gemm": integers,
        "rounded_gemm": integers,
        "depthwise": {"convolve": [Tile(pixels, pixels * width) for pixels in (7, 8) for width in (3, 5)]},
        "float_block": expand | {"convolve_rows": [Tile(8, 8 * 5, skips=True)]},
        "integer_block": expand | {"convolve_rows": [Tile(8, 8 * terms) for terms in words_of_five_taps]},
    }


@dataclass(frozen=True)
class Syntax:
    """Patterns for one architecture's instructions, as objdump prints them."""

    product: str
    vector_store: str
    stack: str
    sets_frame_pointer: str
    frame: str
    branch: str
    never_falls_through: str


SYNTAXES = {
    "elf64-x86-64": Syntax(
        product=r"vfmadd\d+ps|vpmaddwd|({vex} )?vpdp",
        vector_store=r"vmov\w+ +%[yz]mm\d+,.*\(",
        stack=r"\(%rsp",
        sets_frame_pointer=r"mov +%rsp,%rbp",
        frame=r"\(%rbp",
        branch=r"j\w+ +([0-9a-f]+) <",
        never_falls_through=r"jmp|ret",
    ),
    "elf64-littleaarch64": Syntax(
        product=r"fmla|sdot|addp|smlal2",
        vector_store=r"st(r|ur|p)\s+q",
        stack=r"\[sp",
        sets_frame_pointer=r"(mov|add)\s+x29, sp",
        frame=r"\[x29",
        branch=r"(?:b|b\.\w+|[ct]bn?z)\s.*?([0-9a-f]+) <",
        never_falls_through=r"b\s|ret",
    ),
}


class CannotJudge(Exception):
    pass


@dataclass
class Block:
    """Instructions that always run together."""

    products: int = 0
    stores: int = 0  # of whole vectors
    stack_stores: int = 0
    code: list[str] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)  # by address


def blocks_of(function: str, syntax: Syntax) -> dict[int, Block]:
    code = [(int(address, 16), text) for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)", function, re.MULTILINE)]
    branches = {address: int(found[1], 16) for address, text in code if (found := re.match(syntax.branch, text))}
    targets = set(branches.values())
    stack = f"{syntax.stack}|{syntax.frame}" if re.search(syntax.sets_frame_pointer, function) else syntax.stack
    blocks: dict[int, Block] = {}
    block, has_ended, falls_through = Block(), True, False
    for address, text in code:
        if has_ended or address in targets:
            block.successors += [address] if falls_through else []
            block = blocks[address] = Block()
        block.code.append(text)
        block.products += bool(re.match(syntax.product, text))
        if re.match(syntax.vector_store, text):
            vectors = 2 if text.startswith("stp") else 1
            block.stores += vectors
            block.stack_stores += vectors if re.search(stack, text) else 0
        block.successors += [branches[address]] if address in branches else []
        falls_through = not re.match(syntax.never_falls_through, text)
        has_ended = address in branches or not falls_through
    return blocks


def stack_stores_between_tiles(blocks: dict[int, Block], loop: int) -> int:
    """On the cheapest way from the loop's end back to its start. A rare path may copy the sums, but not every path."""
    queue, seen = [(0, address) for address in blocks[loop].successors if address != loop], set()
    while queue:
        stores, address = heapq.heappop(queue)
        if address == loop:
            return stores
        if address in blocks and address not in seen:
            seen.add(address)
            for successor in blocks[address].successors:
                heapq.heappush(queue, (stores + blocks[address].stack_stores, successor))
    return 0


def disassemble(library: Path, objdump: str) -> tuple[str, Syntax]:
    if not shutil.which(objdump):
        raise CannotJudge(f"{objdump} is not installed")
    command = [objdump, "--disassemble", "--no-show-raw-insn", str(library)]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    file_format = re.search(r"file format (\S+)", listing)
    if not file_format or file_format[1] not in SYNTAXES or not re.search(r"^ *[0-9a-f]+:\t", listing, re.MULTILINE):
        raise CannotJudge(f"it takes GNU objdump and {' or '.join(SYNTAXES)}")
    if "<__pyx_f_" not in listing:
        raise CannotJudge("the functions' names were stripped")
    if re.search(r"<__(a|ub|t)san_", listing):
        raise CannotJudge("a sanitizer keeps arrays in memory")
    return listing, SYNTAXES[file_format[1]]


def is_loop(blocks: dict[int, Block], address: int, tile: Tile) -> bool:
    nearby = [*blocks[address].successors]
    for _ in range(2 * tile.skips):
        nearby += [
            after for at in nearby if at in blocks and not blocks[at].products for after in blocks[at].successors
        ]
    return address in nearby


def copies_of(tile: Tile, functions: list[dict[int, Block]]) -> list[tuple[dict[int, Block], int]]:
    places = ((blocks, at) for blocks in functions for at in blocks if blocks[at].products == tile.products)
    return [(blocks, at) for blocks, at in places if is_loop(blocks, at, tile)]


def functions_in(listing: str, holder: str, syntax: Syntax) -> list[dict[int, Block]]:
    return [blocks_of(text, syntax) for text in listing.split("\n\n") if re.search(holder, text.partition("\n")[0])]


def tile_faults(tile: Tile, functions: list[dict[int, Block]]) -> Iterator[str]:
    name = f"the tile of {tile.sums} sums and {tile.products} multiply-adds"
    copies = copies_of(tile, functions)
    if not copies:
        yield f"{name} is not unrolled"
    for blocks, at in copies:
        if blocks[at].stores > tile.products // PRODUCTS_PER_SPILL:
            yield f"{name} spills {blocks[at].stores} vectors in its loop at {at:#x}"
        elif at in blocks[at].successors and (stores := stack_stores_between_tiles(blocks, at)) >= tile.sums:
            yield f"{name} stores {stores} vectors to the stack around its loop at {at:#x}"


def faults(library: Path, objdump: str = "objdump") -> list[str]:
    family, _, instruction_set = library.name.partition(".")[0].rpartition("_")
    listing, syntax = disassemble(library, objdump)
    found = []
    for holder, tiles in hot_tiles(instruction_set)[family].items():
        functions = functions_in(listing, holder, syntax)
        found += [fault for tile in tiles for fault in tile_faults(tile, functions)]
    return found


def libraries(folder: Path) -> Iterator[Path]:
    for instruction_set in ACCUMULATORS:
        for family in hot_tiles(instruction_set):
            yield from folder.glob(f"{family}_{instruction_set}.*so")


def main() -> int:
    parser = argparse.ArgumentParser(description="Check that the hot tiles keep their sums in registers.")
    parser.add_argument("folder", nargs="?", type=Path, default=BUILT)
    parser.add_argument("--objdump", default="objdump")
    arguments = parser.parse_args()
    try:
        report = {library.name: faults(library, arguments.objdump) for library in libraries(arguments.folder)}
    except CannotJudge as reason:
        sys.exit(f"cannot judge: {reason}")
    if not report:
        sys.exit(f"{arguments.folder} has no builds of the tiles")
    for name, found in report.items():
        print(f"{name}:", *(found or ["in registers"]), sep="\n    " if found else " ")
    return any(report.values())


if __name__ == "__main__":
    sys.exit(main())
