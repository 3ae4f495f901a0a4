"""A loaded model, and `load`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from minirt.compiler.driver import Settings
from minirt.compiler.pins import Choice, Pins
from minirt.compiler.runner import Runner
from minirt.core.dtypes import CPU, Array
from minirt.core.errors import DTypeError, InputError, out_of_memory
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.core.system import thread_count
from minirt.core.threads import RecentlyUsed, collector_paused
from minirt.dispatch.backend import FULL, PRECISIONS, moved, open_backend
from minirt.dispatch.weight_cache import WeightCache, release_pages
from minirt.formats.files import read_carried_files, read_metadata, read_program
from minirt.graph.program import Program, TensorSpec
from minirt.model.feeds import checked_feeds, dense_feed, example_feed, fed_type, shape_text
from minirt.model.pickling import FORMAT, Source, in_memory, program_of, require_known_format
from minirt.model.shapes import Types, checked_shapes, fixed_types, with_shapes
from minirt.model.state import State
from minirt.tensor import Tensor, borrowed

if TYPE_CHECKING:
    from minirt.reports import Report

OUTPUT_CHOICES_KEPT = 8


class Model:
    """A network that is ready to run. Get one from `minirt.load` or `minirt.trace`.

    Call it on arrays, or `run` it on a dict of them. `inputs` and `outputs` tell what it takes and gives, and `explain`
    and `profile` how it runs. Threads may share it, and it pickles as its source, weights and options.
    """

    def __init__(
        self,
        program: Program,
        source: Source,
        device: str = CPU,
        threads: int | None = None,
        kernels: Choice = None,
        autotune: bool = False,
        precision: str = FULL,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        program.check(limits)
        self._program = program
        self._source = source
        if not isinstance(autotune, bool):
            raise DTypeError(f"autotune must be True or False, got {autotune!r}")
        backend = open_backend(device)
        if not isinstance(precision, str) or precision not in PRECISIONS:
            raise InputError(f"precision must be {' or '.join(map(repr, PRECISIONS))}, got {precision!r}")
        backend.passes(precision)  # refuses one that the device lacks
        pins = Pins(kernels, backend.kind)
        self._settings = Settings(
            backend, thread_count(threads), WeightCache(), pins, precision, {} if autotune else None, limits
        )
        self._options = {
            "device": backend.device,
            "threads": None if threads is None else int(threads),  # not the count: another machine has other cores
            "kernels": pins.labels,
            "autotune": autotune,
            "precision": precision,
            "limits": dict(vars(limits)),
        }
        self._input_names = tuple(spec.name for spec in program.inputs)
        self._output_names = tuple(spec.name for spec in program.outputs)
        self._state = State(program, backend.is_host)
        self._runner = self._new_runner(self._output_names)
        self._other_runners = RecentlyUsed[Runner](OUTPUT_CHOICES_KEPT)
        self._latest_types: Types = {}
        # The latest plan's own entry point, which checks its inputs in compiled code and returns None on a mismatch.
        self._shortcut: Callable[[dict[str, Any]], dict[str, Any] | None] = lambda feeds: None
        release_pages(source.get("file"))
        if (fixed := fixed_types(program)) is not None:
            try:
                self._remember(fixed)
            except MemoryError as error:
                raise out_of_memory(error) from None

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """For each input its `name`, `shape` (None where a size is free), `dtype` and `quantization`."""
        return self._program.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """For each output the same, as the file declares it."""
        return self._program.outputs

    @functools.cached_property
    def metadata(self) -> Mapping[str, str]:
        """The strings that the file has about itself, by their keys."""
        data = self._source.get("file")
        return MappingProxyType(read_metadata(data, self._settings.limits) if data else {})

    @functools.cached_property
    def files(self) -> Mapping[str, bytes]:
        """The files that a TFLite model carries, such as its labels, by their names."""
        return MappingProxyType(read_carried_files(self._source.get("file", b""), self._settings.limits))

    def __call__(self, *inputs: object) -> Any:
        """Run on the inputs in order. Returns the output, or a tuple if there are several."""
        if len(inputs) != len(self._input_names):
            names = ", ".join(map(repr, self._input_names))
            raise InputError(f"the model takes {len(self._input_names)} input(s) ({names}), got {len(inputs)}")
        results = self.run(dict(zip(self._input_names, inputs, strict=True)))
        ordered = tuple(results[name] for name in self._output_names)
        return ordered[0] if len(ordered) == 1 else ordered

    def run(self, feeds: Mapping[str, object], *, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Run on inputs by name, and return the outputs by name. `outputs` may name any tensors of the file.

        Arrays in give arrays out, and Tensors give Tensors on the model's device.
        """
        try:
            if outputs is None and type(feeds) is dict and (results := self._shortcut(feeds)) is not None:
                return results
            return self._checked_run(feeds, outputs)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def _checked_run(self, feeds: Mapping[str, object], outputs: Sequence[str] | None) -> dict[str, Any]:
        if outputs is None and (tensors := self._shortcut_for_tensors(feeds)) is not None:
            return tensors
        for feed in feeds.values() if isinstance(feeds, Mapping) else ():
            if recording := getattr(feed, "_recording", None):  # the call is part of a trace
                return recording.record_model(self, feeds, outputs)
        device = self._settings.backend.device
        feeds = {name: borrowed(feed) for name, feed in feeds.items()} if isinstance(feeds, Mapping) else feeds
        arrays = checked_feeds(self._program.inputs, feeds, device)
        for name, array in arrays.items():
            self._settings.limits.check("rank", len(array.shape), f"the input {name!r} has")
        types = {spec.name: fed_type(spec, arrays[spec.name]) for spec in self.inputs}
        runner = self._runner_for(outputs)
        if outputs is None:
            self._remember(types)
        else:
            runner.shortcut(types | self._state.types())  # which may refuse the inputs before they are copied
        arrays = {spec.name: dense_feed(spec, arrays[spec.name], self._settings.limits) for spec in self.inputs}
        run = self._state.around(runner.run, self._output_names if outputs is None else outputs)
        if not any(isinstance(feed, Tensor) for feed in feeds.values()):
            return run(arrays)
        results = run({name: moved(array, device) for name, array in arrays.items()})
        return {name: Tensor._wrap(moved(array, device)) for name, array in results.items()}

    def reset(self) -> None:
        """Clear the state that a streaming model keeps from run to run. Any other model has none."""
        self._state.reset()

    def explain(self, feeds: Mapping[str, object] | None = None) -> "Report":
        """Each node's kernel, what was fused into it, its FLOPs and memory, and why each other kernel lost.

        Without `feeds`, free sizes are those of the latest run, or before any run 1 for the batch and otherwise 224.
        """
        from minirt.reports.explain import explain

        return explain(self._runner, self._example(feeds))

    def profile(self, feeds: Mapping[str, object] | None = None) -> "Report":
        """Each node's median time over half a second of runs, its rate, and its share of this machine's roofline.

        Without `feeds` it runs on noise, in the shapes that `explain` takes.
        """
        from minirt.reports.profile import profile

        return profile(self._runner, self._example(feeds))

    def __getstate__(self) -> dict[str, object]:
        source = in_memory(self._source)
        release_pages(self._source.get("file"))
        return {"format": FORMAT, "source": source, "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format(state["format"])
        options = state["options"] | {"limits": Limits.of(state["options"].get("limits"))}
        Model.__init__(self, program_of(state["source"], options["limits"]), state["source"], **options)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name!r}: {spec.dtype} {shape_text(spec)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<minirt.Model ({inputs}) -> ({outputs}) on {self._settings.backend.device}>"

    def _shortcut_for_tensors(self, feeds: Mapping[str, object]) -> dict[str, Tensor] | None:
        if type(feeds) is not dict or not self._settings.backend.is_host:
            return None
        arrays = {name: feed._array for name, feed in feeds.items() if type(feed) is Tensor}
        results = self._shortcut(arrays) if len(arrays) == len(feeds) else None
        return None if results is None else {name: Tensor._wrap(array) for name, array in results.items()}

    def _dense(self, feeds: Mapping[str, object]) -> dict[str, Array]:
        arrays = checked_feeds(self.inputs, feeds, self._settings.backend.device)
        return {spec.name: dense_feed(spec, arrays[spec.name], self._settings.limits) for spec in self.inputs}

    def _remember(self, types: Types) -> None:
        if shortcut := self._runner.shortcut(types | self._state.types()):
            self._shortcut = self._state.around(shortcut, self._output_names)
        self._latest_types = types

    def _runner_for(self, outputs: Sequence[str] | None) -> Runner:
        if outputs is None:
            return self._runner
        if not isinstance(outputs, list | tuple) or not all(isinstance(name, str) for name in outputs):
            raise DTypeError(f"outputs must be a list of tensor names, got {outputs!r}")
        names = tuple(outputs)
        return self._other_runners.get(names, lambda: self._new_runner(names))

    def _new_runner(self, outputs: Sequence[str]) -> Runner:
        after_planning = functools.partial(release_pages, self._source.get("file"))
        return Runner(self._state.program, self._state.tensors(outputs), self._settings, after_planning)

    def _example(self, feeds: Mapping[str, object] | None) -> dict[str, Array]:
        if feeds is not None:
            return self._dense(feeds) | self._state.values
        limits = self._settings.limits
        noise = {spec.name: example_feed(spec, limits, self._latest_types.get(spec.name)) for spec in self.inputs}
        return {**noise, **self._state.values}


def load(
    source: object,
    *,
    device: str = CPU,
    threads: int | None = None,
    kernels: Choice = None,
    autotune: bool = False,
    precision: str = FULL,
    limits: Mapping[str, int] | None = None,
    signature: str | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
) -> Model:
    """Load an ONNX or TFLite model: a path, bytes, a binary file, a ModelProto or what `torch.onnx.export` returns.

    `threads` defaults to the cores that this process may use. `kernels` pins kernels by label: one label for every
    node that has it, such as "reference", or a dict whose keys are op names, node names or globs over node names.
    A list in the place of a label is an order of preference, in which "auto" stands for the usual choice.
    `autotune` times the kernels that take each node when a plan is made, and keeps the winners in a cache on disk.
    `precision="fast"` lets each layer take the quickest arithmetic that is closer to float32 than bfloat16 is.
    On a GPU, `precision="float16"` keeps the weights and activations of a float32 model in half precision.
    `limits` changes what a model may ask for: any of "model_bytes", "rank", "nodes", "memory_bytes" and
    "plan_cache_bytes". `signature` picks an entry point of a TFLite file, with that signature's names for its tensors.
    Without it, a file that has several runs "serving_default", and is refused if it lacks that.
    `shapes` gives inputs other shapes than the file declares, with None for a free size.
    """
    bounds = Limits.of(limits)
    with collector_paused():
        program, stored = read_program(source, bounds, signature)
        if chosen := checked_shapes(shapes, [spec.name for spec in program.inputs]):
            program = with_shapes(program, chosen, bounds)
            stored["shapes"] = chosen
        return Model(program, stored, device, threads, kernels, autotune, precision, bounds)
