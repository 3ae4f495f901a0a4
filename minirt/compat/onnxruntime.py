"""A stand-in for the `onnxruntime` package. docs/porting.md says where the two differ."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import minirt
from minirt.compat.onnxruntime_binding import IOBinding, OrtValue, type_string
from minirt.compat.onnxruntime_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from minirt.core import errors
from minirt.formats import TFLITE_MAGIC
from minirt.formats.onnx.header import axis_names, read_header, text
from minirt.graph.program import TensorSpec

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

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
NO_VERSION = 2**63 - 1

# onnxruntime's exceptions, as those of minirt that have the same causes.
InvalidArgument, NoSuchFile = errors.InputError, errors.MissingFileError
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


def accepted(*arguments: Any, **keywords: Any) -> None:
    """minirt has no log, no telemetry, no random ops and no libraries to load."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = set_seed = accepted
set_default_logger_severity = set_default_logger_verbosity = accepted


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def chosen_providers(providers: Any, provider_options: Any) -> dict[str, dict[str, Any]]:
    """As in onnxruntime, one that is not available is passed over with a warning, and the CPU is always there."""
    entries = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options and len(provider_options) != len(entries):
        raise errors.InputError("providers and provider_options must have the same length")
    chosen: dict[str, dict[str, Any]] = {}
    for entry, options in zip(entries, provider_options or [{}] * len(entries), strict=True):
        name, options = (entry, options) if isinstance(entry, str) else entry
        if name == CPU or name in get_available_providers():
            chosen.setdefault(name, dict(options))
        else:
            warnings.warn(f"{name} is not available; minirt has {', '.join(get_available_providers())}", stacklevel=4)
    return chosen | {CPU: chosen.get(CPU, {})}


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        self._model_path = None if isinstance(path_or_bytes, bytes) else path_or_bytes
        self._model_bytes = path_or_bytes if self._model_path is None else None
        if self._sess_options.optimized_model_filepath:
            warnings.warn("minirt writes no optimized model; load the original again", stacklevel=2)
        self._minirt_load(providers, provider_options)

    def _minirt_load(self, providers: Any, provider_options: Any) -> None:
        """Libraries subclass the session, so its own names are ones that they will not take."""
        chosen, options = chosen_providers(providers, provider_options), self._sess_options
        device = f"cuda:{chosen[CUDA].get('device_id', 0)}" if next(iter(chosen)) == CUDA else "cpu"
        source = self._model_bytes if self._model_path is None else self._model_path
        threads = options.intra_op_num_threads
        model = minirt.load(source, device=device, threads=threads if threads > 0 else None)
        if model._source["file"][4:8] == TFLITE_MAGIC:
            raise errors.ModelError("this is a TFLite file; open it with minirt.compat.litert or minirt.load")
        self._minirt_header = read_header(model._source["file"])
        self._minirt_axes = axis_names(self._minirt_header)
        self._minirt_model, self._minirt_names = model, [spec.name for spec in model.outputs]
        self._providers, self._provider_options = list(chosen), chosen

    def _minirt_port(self, spec: TensorSpec) -> NodeArg:
        axes, given = zip(spec.shape or (), self._minirt_axes[spec.name], strict=False), self._sess_options._sizes
        shape = [given.get(name, name or None) if size is None else size for size, name in axes]
        return NodeArg(spec.name, type_string(spec.dtype), shape)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[np.ndarray]:
        model, names = self._minirt_model, output_names or self._minirt_names
        if run_options and run_options.terminate:
            raise errors.KernelError("the run was not started, since its options' terminate is set")
        if isinstance(names, str) or not all(name in self._minirt_names for name in names):
            raise errors.InputError(f"cannot give the outputs {names!r}; the model's are {self._minirt_names}")
        outputs = None if len({*names}) == len(self._minirt_names) else list(names)
        try:
            results = model.run(input_feed, outputs=outputs)
        except (errors.InputError, errors.DTypeError):
            results = self._minirt_run_leniently(input_feed, outputs)
        return [np.asarray(results[name]) for name in names]

    def _minirt_run_leniently(self, input_feed: Any, outputs: list[str] | None) -> dict[str, Any]:
        """onnxruntime also takes its own values, and a single number of any rank for a scalar."""
        model, feeds = self._minirt_model, input_feed
        if isinstance(input_feed, Mapping):
            feeds = {name: x._tensor if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
            for spec in model.inputs:
                if spec.shape == () and spec.name in feeds and np.size(feeds[spec.name]) == 1:
                    feeds[spec.name] = np.reshape(feeds[spec.name], ())
        try:
            return model.run(feeds, outputs=outputs)
        except (errors.InputError, errors.DTypeError) as error:
            raise errors.InputError(str(error)) from None

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, OrtValue], run_options: Any = None
    ) -> list[OrtValue]:
        feeds = {name: value._tensor for name, value in input_dict_ort_values.items()}
        return [*map(OrtValue.ortvalue_from_numpy, InferenceSession.run(self, output_names, feeds, run_options))]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        feeds = {name: value._tensor for name, value in iobinding._inputs.items()}
        iobinding._deliver(InferenceSession.run(self, list(iobinding._outputs), feeds, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return [*map(self._minirt_port, self._minirt_model.inputs)]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(self._minirt_port, self._minirt_model.outputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Weights are packed once, so none can be fed."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        header = self._minirt_header
        texts = header.doc_string, header.domain, header.graph.doc_string, header.graph.name, header.producer_name
        described: list[Any] = [*map(text, texts), vars(header).get("model_version", NO_VERSION)]
        return ModelMetadata(dict(self._minirt_model.metadata), *described)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return dict(self._provider_options)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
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
