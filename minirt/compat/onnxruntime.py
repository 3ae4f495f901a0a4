"""A stand-in for the `onnxruntime` package. docs/porting.md says where the two differ."""

import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
from minirt.compat.peers import chosen_precision, peer_for, real_module
from minirt.core import errors
from minirt.dispatch.backend import device_name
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
    """minirt has no log, no telemetry and no libraries to load, and a random op takes its seed from its node."""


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


def __getattr__(name: str) -> object:
    """The real package's other modules take from its native core what the stand-in lacks."""
    is_theirs = not name.startswith("_") and sys._getframe(1).f_globals.get("__name__", "").startswith("onnxruntime.")
    real = real_module("onnxruntime") if is_theirs else None
    if real and hasattr(real.capi._pybind_state, name):
        return getattr(real.capi._pybind_state, name)
    raise AttributeError(f"minirt's stand-in for onnxruntime has no attribute {name!r}")


def chosen_providers(
    providers: Providers | None, provider_options: Sequence[ProviderOptions] | None
) -> dict[str, dict[str, str]]:
    """As in onnxruntime, one that cannot work is passed over with a warning, and the CPU is always there."""
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    given = [provider_options] if isinstance(provider_options, Mapping) else provider_options
    if entries and given and len(given) != len(entries):
        raise errors.InputError("providers and provider_options must have the same length")
    chosen: dict[str, dict[str, str]] = {}
    for entry, options in zip(entries, given or [{}] * len(entries), strict=False):
        name, options = (entry, options) if isinstance(entry, str) else entry
        texts = {str(key): str(value) for key, value in (options or {}).items()}
        if obstacle := provider_obstacle(name, texts):
            warnings.warn(f"{name} is not available, and is passed over: {obstacle}", stacklevel=4)
        else:
            chosen.setdefault(name, texts)
    return chosen | {CPU: {}}


def provider_obstacle(name: str, options: Mapping[str, str]) -> str | None:
    if name != CUDA:
        return None if name == CPU else f"minirt has {', '.join(get_available_providers())}"
    from minirt.backends.cuda import compiler, gpu

    try:
        compiler.target_for(gpu.gpu_named(device_name(f"cuda:{options.get('device_id', 0)}")), compiler.find_nvcc())
    except errors.MinirtError as error:
        return str(error)
    return None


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
        self._minirt_open(providers, provider_options)

    def _minirt_open(self, providers: Providers | None, provider_options: Sequence[ProviderOptions] | None) -> None:
        self._provider_options = chosen_providers(providers, provider_options)
        self._providers = list(self._provider_options)
        self._minirt_peer: Any = None
        try:
            self._minirt_load(self._provider_options)
        except errors.UnsupportedError as refusal:
            self._minirt_fall_back(refusal)

    def _minirt_fall_back(self, refusal: errors.UnsupportedError) -> None:
        real = peer_for(refusal, "onnxruntime")
        providers = [pair for pair in self._provider_options.items() if pair[0] in real.get_available_providers()]
        source = self._model_bytes if self._model_path is None else self._model_path
        self._minirt_peer = peer = real.InferenceSession(source, self._sess_options._for_peer(real), providers)
        self._providers = peer.get_providers()
        self._inputs_meta = peer.get_inputs()
        self._outputs_meta = peer.get_outputs()
        self._minirt_names = [output.name for output in self._outputs_meta]

    def _minirt_load(self, chosen: dict[str, dict[str, str]]) -> None:
        options = self._sess_options
        device = f"cuda:{chosen[CUDA].get('device_id', 0)}" if next(iter(chosen)) == CUDA else "cpu"
        threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        source = self._model_bytes if self._model_path is None else self._model_path
        settings: dict[str, Any] = {"device": device, "threads": threads, "precision": chosen_precision()}
        model = minirt.load(source, **settings)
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
        self._minirt_header = header
        self._minirt_names = [spec.name for spec in model.outputs]
        self._minirt_constants = program.constants

        # An override fixes a free size. And onnxruntime checks no shape against a declared `[]`.
        fixed = {name: tuple(n if isinstance(n, int) else None for n in each) for name, each in axes.items() if each}
        program = with_inputs(program, fixed)
        unranked = with_inputs(program, {spec.name: None for spec in program.inputs if spec.shape == ()})
        self._minirt_model = model if program.inputs == model.inputs else minirt.Model(program, {}, **settings)
        self._minirt_unranked = functools.cache(functools.partial(minirt.Model, unranked, {}, **settings))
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
        if self._minirt_peer:
            arrays = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
            return self._minirt_peer.run(list(names), arrays)
        feeds = {name: x._tensor if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        has_more_axes = any(np.ndim(feeds.get(name, 0)) for name in self._minirt_scalars)
        model = self._minirt_unranked() if has_more_axes else self._minirt_model
        try:
            results = model.run(feeds, outputs=None if len({*names}) == len(self._minirt_names) else list(names))
        except errors.DTypeError as error:
            raise errors.InputError(str(error)) from None
        except errors.UnsupportedError as refusal:  # some ops are refused only for the shapes that a run brings
            self._minirt_fall_back(refusal)
            return InferenceSession.run(self, output_names, input_feed)
        return [np.asarray(results[name]) for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike | OrtValue],
        callback: Callable[[list[np.ndarray], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """`callback` gets the results, `user_data`, and the text of the error if there was one."""

        def work(feeds: Mapping[str, ArrayLike | OrtValue]) -> None:
            try:
                results = InferenceSession.run(self, output_names, feeds, run_options)
            except Exception as error:
                callback([], user_data, str(error) or repr(error))
            else:
                callback(results, user_data, "")

        threading.Thread(target=work, args=(dict(input_feed),)).start()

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
        if self._minirt_peer:
            return self._minirt_peer.get_overridable_initializers()
        header = self._minirt_header
        names = [text(info.name) for info in header.graph.input if header.ir_version >= FIRST_OVERRIDABLE_IR]
        weights = {name: self._minirt_constants[name] for name in names if name in self._minirt_constants}
        return [NodeArg(TensorSpec(name, x.shape, x.dtype), list(x.shape)) for name, x in weights.items()]

    def get_modelmeta(self) -> ModelMetadata:
        if self._minirt_peer:
            return self._minirt_peer.get_modelmeta()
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
        self._minirt_open(providers, provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def end_profiling(self) -> str:
        if self._sess_options.enable_profiling:
            raise errors.UnsupportedError("minirt writes no profile file; use minirt.load(path).profile()")
        return ""

    def disable_fallback(self) -> None:
        """A run never moves to another device."""

    enable_fallback = disable_fallback
