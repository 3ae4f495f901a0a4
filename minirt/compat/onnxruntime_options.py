"""onnxruntime's options. Most tune its own optimizer, allocator or log, and are only remembered here."""

import enum
from dataclasses import dataclass, field
from types import ModuleType
from typing import NoReturn

from minirt.core.errors import KernelError, UnsupportedError


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise KernelError(f"there is no configuration entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def _for_peer(self, real: ModuleType) -> object:
        options = real.SessionOptions()
        for name in ("intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "log_severity_level"):
            setattr(options, name, getattr(self, name))
        options.graph_optimization_level = real.GraphOptimizationLevel(int(self.graph_optimization_level))
        for key, value in self._entries.items():
            options.add_session_config_entry(key, value)
        for name, size in self._sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        return options

    def register_custom_ops_library(self, path: object) -> NoReturn:
        raise UnsupportedError("minirt cannot load a library of onnxruntime's ops; minirt.define_op adds one in NumPy")

    def add_initializer(self, *_: object) -> NoReturn:
        raise UnsupportedError("minirt cannot replace a model's weights; save them in the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


@dataclass(slots=True, eq=False, kw_only=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return entry(self._entries, key)
