"""A stand-in for the `onnxruntime` package. docs/porting.md says where the two differ."""

import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import minirt
from minirt.compat.onnxruntime_binding import IOBinding, OrtValue, checked_value
from minirt.compat.onnxruntime_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from minirt.compat.onnxruntime_ports import NodeArg, ShapeInference, declared_axes
from minirt.core import errors
from minirt.formats import TFLITE_MAGIC
from minirt.formats.onnx.schema import read_header, text
from minirt.graph.program import TensorSpec
from minirt.model.shapes import with_inputs

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
__version__ = "1.22.0"  # the release whose interface this follows. Libraries compare it

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
NO_VERSION = 2**63 - 1
FIRST_OVERRIDABLE_IR = 4  # before it, every weight had to be listed as an input

ProviderOptions = Mapping[str, object]
Providers = Sequence[str | tuple[str, ProviderOptions]]

# onnxruntime's exceptions, as those of minirt that have the same causes.
InvalidArgument = errors.InputError
NoSuchFile = errors.MissingFileError
InvalidProtobuf = InvalidGraph = errors.ModelError
Fail = RuntimeException = errors.KernelError
globals()["NotImplemented"] = errors.UnsupportedError


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if get_device() == "GPU" else [CPU]


def get_device() -> str:
    return "GPU" if len(minirt.devices()) > 1 else "CPU"


def get_version_string() -> str:
    return __version__


def accepted(*arguments: object, **keywords: object) -> None:
    """minirt has no log, no telemetry, no random ops and no libraries to load."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = set_seed = accepted
set_default_logger_severity = set_default_logger_verbosity = accepted


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def chosen_providers(
    providers: Providers | None, provider_options: Sequence[ProviderOptions] | None
) -> dict[str, dict[str, str]]:
    """As in onnxruntime, one that is not available is passed over with a warning, and the CPU is always there."""
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options and len(provider_options) != len(entries):
        raise errors.InputError("providers and provider_options must have the same length")
    chosen: dict[str, dict[str, str]] = {}
    for entry, options in zip(entries, provider_options or [{}] * len(entries), strict=True):
        name, options = (entry, options) if isinstance(entry, str) else entry
        if name == CPU or name in get_available_providers():
            chosen.setdefault(name, {key: str(value) for key, value in options.items()})
        else:
            warnings.warn(f"{name} is not available; minirt has {', '.join(get_available_providers())}", stacklevel=4)
    return chosen | {CPU: {}}


class InferenceSession:
    """Libraries subclass it, so its own names are ones that they will not take."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        **kwargs: object,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        self._model_path = None if isinstance(path_or_bytes, bytes) else path_or_bytes
        self._model_bytes = path_or_bytes if self._model_path is None else None
        if self._sess_options.optimized_model_filepath:
            warnings.warn("minirt writes no optimized model; load the original again", stacklevel=2)
        self._minirt_load(providers, provider_options)

    def _minirt_load(self, providers: Providers | None, provider_options: Sequence[ProviderOptions] | None) -> None:
        chosen = chosen_providers(providers, provider_options)
        options = self._sess_options
        device = f"cuda:{chosen[CUDA].get('device_id', 0)}" if next(iter(chosen)) == CUDA else "cpu"
        threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        source = self._model_bytes if self._model_path is None else self._model_path
        model = minirt.load(source, device=device, threads=threads)
        program = model._program
        data = model._source["file"]
        if data[4:8] == TFLITE_MAGIC:
            raise errors.ModelError("this is a TFLite file; open it with minirt.compat.litert or minirt.load")
        header = read_header(data)
        infos = {text(info.name): info for info in (*header.graph.output, *header.graph.input)}
        axes = {x.name: declared_axes(x, infos[x.name], options) for x in (*model.outputs, *model.inputs)}
        inference = ShapeInference(program, axes)
        self._inputs_meta = [NodeArg(spec, axes[spec.name]) for spec in model.inputs]
        self._outputs_meta = [NodeArg(spec, axes[spec.name], inference) for spec in model.outputs]
        self._providers = list(chosen)
        self._provider_options = chosen
        self._minirt_header = header
        self._minirt_names = [spec.name for spec in model.outputs]
        self._minirt_constants = program.constants

        # An override fixes a free size. And onnxruntime checks no shape against a declared `[]`.
        fixed = {name: tuple(n if isinstance(n, int) else None for n in each) for name, each in axes.items() if each}
        program = with_inputs(program, fixed)
        unranked = with_inputs(program, {spec.name: None for spec in program.inputs if spec.shape == ()})
        self._minirt_model = model if program.inputs == model.inputs else minirt.Model(program, {}, device, threads)
        self._minirt_unranked = functools.cache(functools.partial(minirt.Model, unranked, {}, device, threads))
        self._minirt_scalars = [spec.name for spec in program.inputs if spec.shape == ()]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike | OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[np.ndarray]:
        names = output_names or self._minirt_names
        if run_options and run_options.terminate:
            raise errors.KernelError("the run was not started, since its options' terminate is set")
        if isinstance(names, str) or not all(name in self._minirt_names for name in names):
            raise errors.InputError(f"cannot give the outputs {names!r}; the model's are {self._minirt_names}")
        if not isinstance(input_feed, Mapping):
            raise errors.InputError(f"input_feed must be a dict from names to arrays, got {type(input_feed).__name__}")
        feeds = {name: x._tensor if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        has_more_axes = any(np.ndim(feeds.get(name, 0)) for name in self._minirt_scalars)
        model = self._minirt_unranked() if has_more_axes else self._minirt_model
        try:
            results = model.run(feeds, outputs=None if len({*names}) == len(self._minirt_names) else list(names))
        except errors.DTypeError as error:
            raise errors.InputError(str(error)) from None
        return [np.asarray(results[name]) for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feeds = {name: checked_value(value) for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue.ortvalue_from_numpy, InferenceSession.run(self, output_names, feeds, run_options))]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise errors.InputError("the IOBinding belongs to another session")
        if not iobinding._outputs:
            raise errors.KernelError("no output is bound; call bind_output first")
        iobinding._deliver(InferenceSession.run(self, list(iobinding._outputs), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Weights are packed once, so feeding one of these is an error."""
        header = self._minirt_header
        names = [text(info.name) for info in header.graph.input if header.ir_version >= FIRST_OVERRIDABLE_IR]
        weights = {name: self._minirt_constants[name] for name in names if name in self._minirt_constants}
        return [NodeArg(TensorSpec(name, x.shape, x.dtype), list(x.shape)) for name, x in weights.items()]

    def get_modelmeta(self) -> ModelMetadata:
        header = self._minirt_header
        return ModelMetadata(
            custom_metadata_map={text(entry.key): text(entry.value) for entry in header.metadata_props},
            description=text(header.doc_string),
            domain=text(header.domain),
            graph_description=text(header.graph.doc_string),
            graph_name=text(header.graph.name),
            producer_name=text(header.producer_name),
            version=vars(header).get("model_version", NO_VERSION),
        )

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._provider_options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[ProviderOptions] | None = None
    ) -> None:
        self._minirt_load(providers, provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def end_profiling(self) -> str:
        if self._sess_options.enable_profiling:
            raise errors.UnsupportedError("minirt writes no profile file; use minirt.load(path).profile()")
        return ""

    def disable_fallback(self) -> None:
        """A run never moves to another device."""

    enable_fallback = disable_fallback
