"""Einsum, spelt as diagonals, sums, transposes and matrix products."""

import math
import re

import numpy as np

from minirt.core.dtypes import INT64
from minirt.formats.onnx.binding import Converter
from minirt.graph.builder import Builder
from minirt.graph.ir import Value
from minirt.opdefs.base import require
from minirt.opdefs.reduce import ReduceSum

Labels = list[str]  # one for each axis. Those of an ellipsis count from its end: ".1" is the last
Term = tuple[Value, Labels]


def labels_of(term: str, ellipsis_axes: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *(f".{index}" for index in range(ellipsis_axes, 0, -1) if dots), *after]


def arranged(builder: Builder, x: Value, labels: Labels, *groups: Labels) -> Value:
    """With an axis for each group of labels."""
    moved = builder.transpose(x, [labels.index(label) for group in groups for label in group])
    return builder.reshape(moved, [math.prod(x.shape[labels.index(label)] for label in group) for group in groups])


def reduced(builder: Builder, x: Value, labels: Labels, needed: set[str]) -> Term:
    """With each label once, and only those that are needed."""
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        rest, size = [axis for axis in range(x.ndim) if axis not in pair], x.shape[pair[0]]
        require(size == x.shape[pair[1]], f"the axes labelled {twice!r} of shape {x.shape} must be as long")
        squares = builder.reshape(builder.transpose(x, rest + pair), [*(x.shape[axis] for axis in rest), size * size])
        x = builder.gather(squares, builder.constant(np.arange(size) * (size + 1), INT64), -1)
        labels = [*(labels[axis] for axis in rest), twice]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return builder.reduce(ReduceSum, x, summed, keep_axes=False), [label for label in labels if label in needed]


def product(builder: Builder, left: Term, right: Term, needed: set[str]) -> Term:
    (a, a_labels), (b, b_labels) = left, right
    sizes = dict(zip(a_labels, a.shape, strict=True))
    sizes |= {label: size for label, size in zip(b_labels, b.shape, strict=True) if sizes.get(label, 1) == 1}
    a, b = (builder.expand(x, [sizes[label] for label in labels]) for x, labels in (left, right))
    shared = [label for label in a_labels if label in b_labels]
    batch, inner = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in labels if label not in shared] for labels in (a_labels, b_labels))
    y = builder.matmul(
        arranged(builder, a, a_labels, batch, rows, inner), arranged(builder, b, b_labels, batch, inner, columns)
    )
    return builder.reshape(y, [sizes[label] for label in batch + rows + columns]), batch + rows + columns


def einsum(builder: Builder, first: Value, *others: Value, equation: str) -> Value:
    inputs, (left, arrow, right) = (first, *others), equation.replace(" ", "").partition("->")
    terms = left.split(",")
    is_valid = len(terms) == len(inputs) and all(
        re.fullmatch(r"[A-Za-z]*(\.{3})?[A-Za-z]*", t) for t in (*terms, right)
    )
    require(is_valid, f"the equation {equation!r} does not describe {len(inputs)} inputs")
    hidden = [x.ndim - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    each_labels = [*map(labels_of, terms, hidden)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    wanted = labels_of(right, max(hidden))
    fits = all(len(labels) == x.ndim for labels, x in zip(each_labels, inputs, strict=True))
    fits = fits and len(set(wanted)) == len(wanted) and set(wanted) <= set().union(*each_labels)
    require(fits, f"the equation {equation!r} does not fit the shapes {[x.shape for x in inputs]}")

    term = reduced(builder, first, each_labels[0], set(wanted).union(*each_labels[1:]))
    for position, x in enumerate(others, 1):
        later = set(wanted).union(*each_labels[position + 1 :])
        term = product(builder, term, reduced(builder, x, each_labels[position], later | set(term[1])), later)
    return arranged(builder, *term, *([label] for label in wanted))


TABLE = (Converter("Einsum", einsum),)
