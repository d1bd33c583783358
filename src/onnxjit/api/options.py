"""Options, under onnxruntime's names."""

import enum
from dataclasses import dataclass


class GraphOptimizationLevel(enum.IntEnum):
    """Only ORT_DISABLE_ALL differs from the rest: it forgoes Winograd convolution."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0  # 0: one for each processor that the process may use
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1  # 0 verbose, 1 info, 2 warning, 3 error, 4 fatal; -1 is the default, warning
