"""Runs PyTorch or ONNX Runtime for `compare`, by the protocol of the `harness` crate.

usage: worker.py LIBRARY THREADS ARENA

Results go straight into the arena, so neither library pays for allocating them.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

Call = Callable[[], object]


@dataclass
class Pool:
    """A pooling case and its operands, which are all indexed N, C, H, W."""

    kind: str
    direction: str
    kernel: list[int]
    stride: list[int]
    pad: list[int]
    ceil: bool
    source: Any
    result: Any
    indices: Any


def read_pool(case: dict[str, Any], regions: list[dict[str, int]], arena: Any) -> Pool:
    def tensor(region: dict[str, int], dtype: type, shape: list[int]) -> Any:
        data = arena[region["start"] : region["end"]].view(dtype)
        n, c, h, w = shape
        if not data.size:
            return np.empty(0, dtype)
        return data.reshape(n, h, w, c).transpose(0, 3, 1, 2) if case["channels_last"] else data.reshape(shape)

    x, y = case["input"], case["output"]
    source, result = (y, x) if case["pass"] == "backward" else (x, y)
    return Pool(
        kind=case["kind"],
        direction=case["pass"],
        kernel=[case["kernel"]] * 2,
        stride=[case["stride"]] * 2,
        pad=[case["pad"]] * 2,
        ceil=case["ceil"],
        source=tensor(regions[0], np.float32, source),
        result=tensor(regions[2], np.float32, result),
        indices=tensor(regions[3], np.int64, y),
    )


def torch_gemm(case: dict[str, Any], regions: list[dict[str, int]], arena: Any) -> Call:
    import torch

    def matrix(region: dict[str, int], rows: int, columns: int, transposed: bool) -> Any:
        data = torch.from_numpy(arena[region["start"] : region["end"]].view(np.int16)).view(torch.bfloat16)
        return data.view(columns, rows).t() if transposed else data.view(rows, columns)

    m, n, k = case["m"], case["n"], case["k"]
    a = matrix(regions[0], m, k, case["a_transposed"])
    b = matrix(regions[1], k, n, case["b_transposed"])
    c = matrix(regions[2], m, n, False)
    if case["accumulate"]:
        return lambda: c.addmm_(a, b)
    return lambda: torch.mm(a, b, out=c)


def torch_pool(pool: Pool) -> Call:
    import torch

    source, result, indices = map(torch.from_numpy, (pool.source, pool.result, pool.indices))
    window = (pool.kernel, pool.stride, pool.pad)
    average = (*window, pool.ceil, pool.kind == "avg_include_pad", None)
    maximum = (*window, [1, 1], pool.ceil)
    if pool.direction == "backward":
        x = torch.empty_like(result)  # Only its shape and layout are read.
        if pool.kind == "max":
            backward = torch.ops.aten.max_pool2d_with_indices_backward.grad_input
            return lambda: backward(source, x, *maximum, indices, grad_input=result)
        backward = torch.ops.aten.avg_pool2d_backward.grad_input
        return lambda: backward(source, x, *average, grad_input=result)
    if pool.kind != "max":
        return lambda: torch.nn.functional.avg_pool2d(source, *average, out=result)
    if pool.direction == "forward":
        # On a CPU, max_pool2d is this same call with the indices thrown away.
        indices = torch.empty_like(result, dtype=torch.int64)
    return lambda: torch._C._nn.max_pool2d_with_indices(source, *maximum, out=(result, indices))


def onnxruntime_pool(pool: Pool, threads: int, blocked: bool) -> Call:
    import onnxruntime as ort
    from onnx import TensorProto, helper

    attributes = {"kernel_shape": pool.kernel, "strides": pool.stride, "pads": pool.pad * 2, "ceil_mode": pool.ceil}
    if pool.kind != "max":
        attributes["count_include_pad"] = pool.kind == "avg_include_pad"
    node = helper.make_node("MaxPool" if pool.kind == "max" else "AveragePool", ["x"], ["y"], **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, pool.source.shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, pool.result.shape)
    graph = helper.make_graph([node], "pool", [x], [y])
    # The newest operator set in which both ops run on its vectorised kernels.
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    levels = ort.GraphOptimizationLevel
    # The highest level reorders channels into blocks, pools, and reorders back.
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if blocked else levels.ORT_ENABLE_EXTENDED
    model_run = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    binding = model_run.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, pool.source.shape, pool.source.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, pool.result.shape, pool.result.ctypes.data)
    return lambda: model_run.run_with_iobinding(binding)


def best_time(call: Call, seconds: float) -> float:
    best = math.inf
    end = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        best = min(best, now - start)
        if now >= end:
            return best


def main() -> None:
    library, threads = sys.argv[1], int(sys.argv[2])
    arena = np.asarray(np.memmap(sys.argv[3], np.uint8, "r+"))
    module = import_module("torch" if library == "torch" else "onnxruntime")
    if library == "torch":
        module.set_num_threads(threads)
    print(json.dumps({"ready": module.__version__}), flush=True)
    slots: dict[int, Call] = {}
    for line in sys.stdin:
        request = json.loads(line)
        if load := request.get("load"):
            case, regions = load["case"], load["regions"]
            if "gemm" in case:
                call = torch_gemm(case["gemm"], regions, arena)
            elif library == "torch":
                call = torch_pool(read_pool(case["pool"], regions, arena))
            else:
                slots.clear()  # An earlier model's threads would spin beside this one's.
                pool = read_pool(case["pool"], regions, arena)
                call = onnxruntime_pool(pool, threads, blocked=library == "ort-blocked")
            slots[load["slot"]] = call
            seconds = best_time(call, 0)
        else:
            seconds = best_time(slots[request["time"]["slot"]], request["time"]["seconds"])
        print(json.dumps({"done": {"seconds": seconds}}), flush=True)


if __name__ == "__main__":
    main()
