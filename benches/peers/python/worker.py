"""Runs PyTorch or ONNX Runtime for `compare`, by the protocol of the `harness` crate.

usage: worker.py LIBRARY THREADS ARENA

Where a library has the call for it, results go straight into the arena, so it does not pay for allocating them.
"""

import json
import math
import mmap
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], object]

EPS = 1e-5


@dataclass
class Pool:
    """A pooling case and its operands, which are all indexed N, C, H, W."""

    kind: str
    direction: str
    kernel: list[int]
    stride: list[int]
    pad: list[int]
    ceil: bool
    adaptive: bool
    source: Any
    result: Any
    indices: Any


def tensor(case: dict[str, Any], data: Any, shape: list[int], dtype: type = np.float32) -> Any:
    """An operand's bytes, indexed N, C, H, W."""
    n, c, h, w = shape
    if not data.size:
        return np.empty(0, dtype)
    data = data.view(dtype)
    return data.reshape(n, h, w, c).transpose(0, 3, 1, 2) if case["channels_last"] else data.reshape(shape)


def read_conv(case: dict[str, Any], operands: list[Any]) -> list[Any]:
    """x, w and y."""
    weights = [case["output"][1], case["input"][1] // case["groups"], case["kernel"], case["kernel"]]
    shapes = [case["input"], weights, case["output"]]
    return [tensor(case, data, shape) for data, shape in zip(operands[:3], shapes, strict=True)]


def read_pool(case: dict[str, Any], operands: list[Any]) -> Pool:
    x, y = case["input"], case["output"]
    source, result = (y, x) if case["pass"] == "backward" else (x, y)
    return Pool(
        kind=case["kind"],
        direction=case["pass"],
        kernel=[case["kernel"]] * 2,
        stride=[case["stride"]] * 2,
        pad=[case["pad"]] * 2,
        ceil=case["ceil"],
        adaptive=case["adaptive"],
        source=tensor(case, operands[0], source),
        result=tensor(case, operands[2], result),
        indices=tensor(case, operands[3], y, np.int64),
    )


def kept(call: Call, result: Any) -> Call:
    """For a call that allocates its result: copies one out, to be checked."""
    result.copy_(call())
    return call


def torch_gemm(case: dict[str, Any], operands: list[Any]) -> Call:
    import torch

    def matrix(operand: Any, rows: int, columns: int, transposed: bool) -> Any:
        data = torch.from_numpy(operand.view(np.int16)).view(torch.bfloat16)
        return data.view(columns, rows).t() if transposed else data.view(rows, columns)

    m, n, k = case["m"], case["n"], case["k"]
    a = matrix(operands[0], m, k, case["a_transposed"])
    b = matrix(operands[1], k, n, case["b_transposed"])
    c = matrix(operands[2], m, n, False)
    if case["accumulate"]:
        return lambda: c.addmm_(a, b)
    return lambda: torch.mm(a, b, out=c)


def torch_conv(case: dict[str, Any], operands: list[Any]) -> Call:
    import torch

    x, w, y = map(torch.from_numpy, read_conv(case, operands))
    pad, stride, dilation = ([case[key]] * 2 for key in ("pad", "stride", "dilation"))
    groups = case["groups"]
    if not case["packed"]:
        return kept(lambda: torch.conv2d(x, w, None, stride, pad, dilation, groups), y)
    # What torch.compile makes of a frozen model.
    packed = torch.ops.mkldnn._reorder_convolution_weight(w, pad, stride, dilation, groups, case["input"])
    conv = torch.ops.mkldnn._convolution_pointwise.default
    return kept(lambda: conv(x, packed, None, pad, stride, dilation, groups, "none", [], ""), y)


def torch_activate(case: dict[str, Any], operands: list[Any]) -> Call:
    import torch

    x, y = (torch.from_numpy(operands[place].view(np.float32)) for place in (0, 2))
    return {
        "relu": lambda: torch.clamp_min(x, 0, out=y),
        "gelu": lambda: torch._C._nn.gelu(x, out=y),
        "gelu_tanh": lambda: torch._C._nn.gelu(x, approximate="tanh", out=y),
        "silu": lambda: torch._C._nn.silu(x, out=y),
    }[case["activation"]]


def read_rows(case: dict[str, Any], operands: list[Any]) -> list[Any]:
    """x, the gain, the bias and y."""
    x, weights, y = (operand.view(np.float32).reshape(-1, case["n"]) for operand in operands[:3])
    return [x, *weights, y]


def torch_rows(case: dict[str, Any], operands: list[Any]) -> Call:
    import torch

    x, gain, bias, y = map(torch.from_numpy, read_rows(case, operands))
    if case["function"] == "softmax":
        return lambda: torch._softmax(x, 1, False, out=y)
    if case["function"] == "layer_norm":
        return kept(lambda: torch.layer_norm(x, gain.shape, gain, bias, EPS), y)
    return kept(lambda: torch.rms_norm(x, gain.shape, gain, EPS), y)


def torch_adaptive_pool(pool: Pool) -> Call:
    import torch

    source, result, indices = map(torch.from_numpy, (pool.source, pool.result, pool.indices))
    if pool.direction == "backward":
        x = torch.empty_like(result)  # Only its shape and layout are read.
        if pool.kind == "max":
            backward = torch.ops.aten.adaptive_max_pool2d_backward.grad_input
            return lambda: backward(source, x, indices, grad_input=result)
        backward = torch.ops.aten._adaptive_avg_pool2d_backward.default
        return kept(lambda: backward(source, x), result)
    plane = result.shape[2:]
    if pool.kind != "max":
        return kept(lambda: torch._C._nn.adaptive_avg_pool2d(source, plane), result)
    indices = torch.empty_like(result, dtype=torch.int64)
    return lambda: torch._C._nn.adaptive_max_pool2d(source, plane, out=(result, indices))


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


@dataclass
class OnnxRuntime:
    threads: int
    blocked: bool

    def bind(self, node: Any, constants: list[Any], x: Any, y: Any, optimised_file: str = "") -> Call:
        """Runs a graph of one node, from the array x into the array y."""
        import onnxruntime as ort
        from onnx import TensorProto, helper

        source = helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, x.shape)
        result = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, y.shape)
        graph = helper.make_graph([node], "layer", [source], [result], constants)
        # 18 is the newest operator set in which pooling runs on its vectorised kernels.
        operator_set = helper.make_opsetid(node.domain, 1 if node.domain else 18)
        model = helper.make_model(graph, opset_imports=[operator_set], ir_version=8)

        options = ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.optimized_model_filepath = optimised_file
        options.log_severity_level = 3  # It warns that a saved graph suits only this CPU.
        levels = ort.GraphOptimizationLevel
        # The highest level reorders channels into blocks, runs the op, and reorders back.
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if self.blocked else levels.ORT_ENABLE_EXTENDED
        model_run = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        binding = model_run.io_binding()
        binding.bind_input(source.name, "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output(result.name, "cpu", 0, np.float32, y.shape, y.ctypes.data)
        # The binding holds only the arrays' addresses.
        return lambda: (model_run.run_with_iobinding(binding), x, y)

    def pool(self, pool: Pool) -> Call:
        from onnx import helper

        attributes = {"kernel_shape": pool.kernel, "strides": pool.stride, "pads": pool.pad * 2, "ceil_mode": pool.ceil}
        if pool.kind != "max":
            attributes["count_include_pad"] = pool.kind == "avg_include_pad"
        node = helper.make_node("MaxPool" if pool.kind == "max" else "AveragePool", ["x"], ["y"], **attributes)
        return self.bind(node, [], pool.source, pool.result)

    def rows(self, case: dict[str, Any], operands: list[Any]) -> Call:
        from onnx import helper, numpy_helper

        x, gain, bias, y = read_rows(case, operands)
        if case["function"] == "softmax":
            return self.bind(helper.make_node("Softmax", ["x"], ["y"]), [], x, y)
        name, constants = "SimplifiedLayerNormalization", [numpy_helper.from_array(gain, "gain")]
        if case["function"] == "layer_norm":
            name, constants = "LayerNormalization", [*constants, numpy_helper.from_array(bias, "bias")]
        node = helper.make_node(name, ["x", *(constant.name for constant in constants)], ["y"], epsilon=EPS)
        return self.bind(node, constants, x, y)

    def quantised(self, case: dict[str, Any], operands: list[Any]) -> Call:
        from onnx import helper, numpy_helper

        m, n, k, bits = case["m"], case["n"], case["k"], int(case["format"][1])
        blocks = operands[0].reshape(n, k // 32, -1)
        scales, levels = blocks[..., :2].copy().view(np.float16).astype(np.float32).ravel(), blocks[..., 2:]
        if bits == 8:
            levels = levels ^ 128
        else:
            # It keeps neighbours in one byte, where GGUF keeps weights that are 16 apart.
            nibbles = np.concatenate([levels & 15, levels >> 4], axis=2)
            levels = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        options = {"K": k, "N": n, "bits": bits, "block_size": 32, "accuracy_level": 4}
        node = helper.make_node("MatMulNBits", ["x", "w", "scales"], ["y"], domain="com.microsoft", **options)
        constants = [numpy_helper.from_array(levels, "w"), numpy_helper.from_array(scales, "scales")]
        x, y = (operand.view(np.float32).reshape(m, -1) for operand in operands[1:3])
        return self.bind(node, constants, x, y)

    def call(self, kind: str, case: dict[str, Any], operands: list[Any]) -> Call:
        if kind == "pool":
            return self.pool(read_pool(case, operands))
        return {"conv": self.conv, "rows": self.rows, "quantised": self.quantised}[kind](case, operands)

    def conv(self, case: dict[str, Any], operands: list[Any]) -> Call:
        import onnx

        x, w, y = read_conv(case, operands)
        window = {"strides": [case["stride"]] * 2, "pads": [case["pad"]] * 4, "dilations": [case["dilation"]] * 2}
        node = onnx.helper.make_node("Conv", ["x", "w"], ["y"], group=case["groups"], **window)
        weights = [onnx.numpy_helper.from_array(w, "w")]
        if not case["own_layout"]:
            return self.bind(node, weights, x, y)
        # Inside a network only the convolution is left of the optimised graph, so its nodes are run apart.
        data = aligned(x.shape)
        data[...] = x
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            self.bind(node, weights, data, aligned(y.shape), file.name)
            graph = onnx.load(file.name).graph
        constants = {constant.name: constant for constant in graph.initializer}
        for step in graph.node:
            if step.op_type == "Conv":
                # Its blocks round the filters up.
                result = aligned((y.shape[0], constants[step.input[1]].dims[0], *y.shape[2:]))
                call = timed = self.bind(step, [constants[step.input[1]]], data, result)
            else:
                result = aligned(y.shape if step.op_type == "ReorderOutput" else blocked_shape(x.shape))
                call = self.bind(step, [], data, result)
            call()
            data = result
        y[...] = data
        return timed


def blocked_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """With the channels rounded up to ONNX Runtime's blocks, which are a vector wide."""
    block = 16 if "avx512f" in Path("/proc/cpuinfo").read_text() else 8
    return (shape[0], -(-shape[1] // block) * block, *shape[2:])


def aligned(shape: tuple[int, ...]) -> Any:
    """An f32 array that starts a cache line, as the arena's operands do."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape)), np.float32).reshape(shape)


def torch_call(kind: str, case: dict[str, Any], operands: list[Any]) -> Call:
    if kind != "pool":
        calls = {"gemm": torch_gemm, "conv": torch_conv, "activate": torch_activate, "rows": torch_rows}
        return calls[kind](case, operands)
    pool = read_pool(case, operands)
    return torch_adaptive_pool(pool) if pool.adaptive else torch_pool(pool)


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
            [(kind, case)] = load["case"].items()
            operands = [arena[region["start"] : region["end"]] for region in load["regions"]]
            if library == "torch":
                call = torch_call(kind, case, operands)
            else:
                slots.clear()  # An earlier model's threads would spin beside this one's.
                call = OnnxRuntime(threads, blocked=library == "ort-blocked").call(kind, case, operands)
            slots[load["slot"]] = call
            seconds = best_time(call, 0)
        else:
            seconds = best_time(slots[request["time"]["slot"]], request["time"]["seconds"])
        print(json.dumps({"done": {"seconds": seconds}}), flush=True)


if __name__ == "__main__":
    main()
