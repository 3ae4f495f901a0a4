"""Chooses what stays in float: the parts that do most harm for their cost, until held-back samples agree."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minirt.core.errors import InputError
from minirt.core.immutable import Record
from minirt.model import Model, load
from minirt.quantize.agreement import Agreement
from minirt.quantize.samples import Feeds
from minirt.quantize.writer import MAP, Part, Writer

PROBES = 4  # samples of each kind, on which each part's harm is measured
MOST_IN_FLOAT = 0.6  # of the arithmetic, and of the weights. Beyond that int8 is not worth its risk
HARMLESS = 0.05  # of the bound
LEAST_COST = 0.02  # of the whole, for the steps that a part in float adds
PIXEL_COST = 20  # an element of a map, in products

Track = Callable[[Sequence[Any], str], Iterable[Any]]  # goes through a sequence, and shows how far it is


class Judge(Record):
    """Runs a candidate beside the float model."""

    original: Model
    outputs: list[str]
    threads: int | None

    def agreement(self, candidate: Model, samples: Iterable[Feeds]) -> Agreement:
        found = Agreement()
        for feeds in samples:
            found.add(self.original.run(feeds, outputs=self.outputs), candidate.run(feeds, outputs=self.outputs))
        return found


class Guard:
    def __init__(self, writer: Writer, parts: Sequence[Part], judge: Judge) -> None:
        self.writer = writer
        self.parts = parts
        self.judge = judge
        self.harms: dict[Part, float] = {}  # the error when that part alone is rounded

    def candidate(self, rounded: Iterable[Part]) -> Model:
        return load(self.writer.write({*rounded}).SerializeToString(), threads=self.judge.threads)

    def layers_slowed_by(self, part: Part) -> list[str]:
        kind, name = part
        return [layer.y for layer in self.writer.scaling.layers_behind(name)] if kind == MAP else [name]

    def shares(self, floats: Iterable[Part]) -> tuple[float, float]:
        """Of the arithmetic and of the weights, if these parts stay in float."""
        floats = [*floats]
        layers = self.writer.network.layers
        scaling = self.writer.scaling
        work = {name: layer.w.size * scaling.moments[name].rows for name, layer in layers.items()}
        slowed = {name for part in floats for name in self.layers_slowed_by(part)}
        maps = [scaling.ranges[name] for kind, name in floats if kind == MAP]
        arithmetic = sum(map(work.__getitem__, slowed)) + PIXEL_COST * sum(each.pixels * each.channels for each in maps)
        everything = sum(work.values()) + PIXEL_COST * sum(x.pixels * x.channels for x in scaling.ranges.values())
        weights = sum(layers[name].w.size for kind, name in floats if kind != MAP)
        return arithmetic / max(everything, 1), weights / sum(layer.w.size for layer in layers.values())

    def measure_harms(self, probes: Sequence[Feeds], track: Track) -> None:
        judge = self.judge
        wanted = [judge.original.run(feeds, outputs=judge.outputs) for feeds in probes]
        for part in track(self.parts, "Measuring each part's harm"):
            candidate = self.candidate([part])
            found = Agreement()
            for feeds, outputs in zip(probes, wanted, strict=True):
                found.add(outputs, candidate.run(feeds, outputs=judge.outputs))
            self.harms[part] = found.error

    def choose(
        self, read: Callable[[int], Feeds], shown: Sequence[int], held_back: Sequence[int], bound: float, track: Track
    ) -> tuple[list[Part], Agreement]:
        """The parts that stay in float, and how the rest then agrees."""
        found = self.judge.agreement(self.candidate(self.parts), map(read, held_back))
        if found.error <= bound:
            return [], found
        # Only a sample that calibration has not seen shows where a range is too narrow.
        worst = [held_back[place] for place in found.worst_first()[:PROBES]]
        self.measure_harms([*map(read, [*worst, *shown[:: len(shown) // PROBES][:PROBES]])], track)
        # A part in float also breaks up the fused steps around it, so one that does little harm is never worth it.
        harmful = [part for part in self.parts if self.harms[part] > HARMLESS * bound]
        ranked = sorted(harmful, key=lambda part: -(self.harms[part] ** 2) / (sum(self.shares([part])) + LEAST_COST))
        allowed = [count for count in counts(len(ranked)) if max(self.shares(ranked[:count])) <= MOST_IN_FLOAT]
        least = found.error
        for count in track(allowed, "Leaving parts in float"):
            found = self.judge.agreement(self.candidate({*self.parts} - {*ranked[:count]}), map(read, held_back))
            if found.error <= bound:
                return ranked[:count], found
            least = min(least, found.error)
        raise InputError(
            f"the model cannot be quantized to an error of {bound:.2%}: the least was {least:.2%}, with up to "
            f"{MOST_IN_FLOAT:.0%} of it in float. Allow more with --max-error, or give more samples. "
            "Nothing was written"
        )


def counts(most: int) -> Iterable[int]:
    """Up to `most`, in steps that grow by an eighth."""
    count = 1
    while count < most:
        yield count
        count += 1 + count // 8
    yield most
