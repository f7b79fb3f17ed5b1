#!/usr/bin/env python3
"""Times the CUDA backend and its peers by events: a plain gemm beside bare cuBLAS, and the rest beside PyTorch.

usage: compare.py POLYBLAS OPS_FILE
"""

import ctypes
import json
import random
import re
import statistics
import struct
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from pathlib import Path

ROUNDS = 5
SECONDS_PER_TIMING = 0.1
# The most that our time may be, as a multiple of the peer's.
GOALS = {"pool": 1.0, "pool_backward": 1.0} | dict.fromkeys(("gemm", "copy", "fill", "scal", "axpy", "dot"), 1.03)
# From NVIDIA's headers.
DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32, DEFAULT_ALGORITHM = 68, 70, 77, -1

TORCH_TYPES = {"f32": "float32", "f64": "float64", "f16": "float16", "bf16": "bfloat16"}

Run = Callable[[], object]


def call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    status = getattr(library, function)(*arguments)
    if status:
        sys.exit(f"{function} returned {status}")


class Gpu:
    """The first device's primary context, which PyTorch shares, and one stream in it."""

    def __init__(self, cublas_release: list[int]) -> None:
        self.driver, self.cublas = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(f"libcublas.so.{cublas_release[0]}")
        context, self.stream, self.handle = c_void_p(), c_void_p(), c_void_p()
        self.events = c_void_p(), c_void_p()
        call(self.driver, "cuInit", 0)
        call(self.driver, "cuDevicePrimaryCtxRetain", byref(context), 0)
        call(self.driver, "cuCtxPushCurrent_v2", context)
        call(self.driver, "cuStreamCreate", byref(self.stream), 1)
        for event in self.events:
            call(self.driver, "cuEventCreate", byref(event), 0)
        call(self.cublas, "cublasCreate_v2", byref(self.handle))
        call(self.cublas, "cublasSetStream_v2", self.handle, self.stream)
        version, (major, minor, patch) = c_int(), cublas_release
        call(self.cublas, "cublasGetVersion_v2", self.handle, byref(version))
        if version.value != major * 10000 + minor * 100 + patch:
            sys.exit(f"polyblas runs on cuBLAS {major}.{minor}.{patch}, but this script on {version.value}")

    def synchronize(self) -> None:
        call(self.driver, "cuStreamSynchronize", self.stream)

    def random_array(self, dtype: str, count: int, cleanup: ExitStack) -> c_void_p:
        """Zeros would draw less power, and so run at a higher clock."""
        code = {"f32": "f", "f64": "d", "f16": "e", "bf16": "f"}[dtype]
        values = [struct.pack(code, random.uniform(-1, 1)) for _ in range(4099)]
        values = [value[2:] for value in values] if dtype == "bf16" else values
        data = (b"".join(values) * (count // len(values) + 1))[: count * len(values[0])]
        address = c_void_p()
        call(self.driver, "cuMemAlloc_v2", byref(address), c_size_t(len(data)))
        cleanup.callback(call, self.driver, "cuMemFree_v2", address)
        call(self.driver, "cuMemcpyHtoDAsync_v2", address, data, c_size_t(len(data)), self.stream)
        self.synchronize()
        return address

    def seconds_per_run(self, run: Run, runs: int) -> float:
        call(self.driver, "cuEventRecord", self.events[0], self.stream)
        for _ in range(runs):
            run()
        call(self.driver, "cuEventRecord", self.events[1], self.stream)
        self.synchronize()
        name, milliseconds = "cuEventElapsedTime", c_float()
        call(self.driver, name if hasattr(self.driver, name) else name + "_v2", byref(milliseconds), *self.events)
        return milliseconds.value / 1e3 / runs

    def time(self, run: Run) -> float:
        run()
        return self.seconds_per_run(run, max(3, int(SECONDS_PER_TIMING / self.seconds_per_run(run, 3))))


def bare_gemm(gpu: Gpu, dtype: str, keys: dict[str, str], cleanup: ExitStack) -> Run:
    """A row-major product is the column-major one with its factors swapped."""
    m, n, k, batch = (int(keys.get(key, 1)) for key in ("m", "n", "k", "batch"))
    a_t, b_t = keys.get("a") == "t", keys.get("b") == "t"
    scalar = c_double if dtype == "f64" else c_float
    compute = COMPUTE_64F if dtype == "f64" else COMPUTE_TF32 if keys.get("precision") == "tf32" else COMPUTE_32F

    def matrix(count: int, ld: int) -> list[object]:
        stride = [c_longlong(count)] if batch > 1 else []
        return [gpu.random_array(dtype, batch * count, cleanup), DATA_TYPES[dtype], ld, *stride]

    factors = [*matrix(k * n, k if b_t else n), *matrix(m * k, m if a_t else k)]
    result = [*matrix(m * n, n), *([batch] if batch > 1 else [])]
    arguments = [gpu.handle, int(b_t), int(a_t), n, m, k, byref(scalar(1)), *factors, byref(scalar(0)), *result]
    function = "cublasGemmStridedBatchedEx" if batch > 1 else "cublasGemmEx"
    return lambda: call(gpu.cublas, function, *arguments, compute, DEFAULT_ALGORITHM)


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


def torch_linear(words: list[str], keys: dict[str, str], device: str) -> Run:
    """A product with a bias for each column, for which PyTorch has cuBLASLt fuse the epilogue."""
    import torch

    m, n, k = (int(keys[key]) for key in ("m", "n", "k"))
    shapes = (m, k), (n, k) if keys.get("b") == "t" else (k, n), (n,)
    a, b, bias = (torch.randn(shape, dtype=getattr(torch, TORCH_TYPES[words[1]]), device=device) for shape in shapes)
    b = b.t() if keys.get("b") == "t" else b
    product = torch._addmm_activation if keys.get("activation") == "relu" else torch.addmm
    return lambda: product(bias, a, b)


def torch_level_1(words: list[str], keys: dict[str, str], device: str) -> Run:
    import torch

    op, dtype = words
    shape = [int(keys[key]) for key in ("m", "n") if key in keys]
    x, y = (torch.randn(shape, dtype=getattr(torch, TORCH_TYPES[dtype]), device=device) for _ in range(2))
    x = x.t().contiguous().t() if keys.get("x") == "t" else x
    alpha, value = float(keys.get("alpha", 1)), float(keys.get("value", 0))
    runs: dict[str, Run] = {
        "copy": lambda: y.copy_(x),
        "fill": lambda: x.fill_(value),
        "scal": lambda: x.mul_(alpha),
        "axpy": lambda: y.add_(x, alpha=alpha),
        # Ours brings the sum to the host too.
        "dot": lambda: torch.dot(x, y).item(),
        "activate": lambda: getattr(torch.nn.functional, keys["activation"])(x),
        "softmax": lambda: torch.softmax(x, -1),
        "layer_norm": lambda: torch.layer_norm(x, shape[1:], y[0], y[1]),
        "rms_norm": lambda: torch.nn.functional.rms_norm(x, shape[1:], y[0], 1e-5),
    }
    return runs[op]


def torch_pool(words: list[str], keys: dict[str, str], device: str) -> Run:
    import torch

    op, dtype, kind = words
    shape, kernel, stride, pad = (sizes(keys[key]) for key in ("shape", "kernel", "stride", "pad"))
    order = torch.channels_last if keys["layout"] == "nhwc" else torch.contiguous_format
    x = torch.randn(shape, dtype=getattr(torch, TORCH_TYPES[dtype]), device=device)
    x = x.contiguous(memory_format=order)
    aten, window, ceil = torch.ops.aten, (kernel, stride, pad), keys["rounding"] != "floor"
    if kind == "max":
        if op == "pool":
            return lambda: torch.max_pool2d(x, *window, 1, ceil)
        y, indices = aten.max_pool2d_with_indices(x, *window, [1, 1], ceil)
        return lambda: aten.max_pool2d_with_indices_backward(y, x, *window, [1, 1], ceil, indices)
    options = (*window, ceil, kind == "avg_include_pad", None)
    if op == "pool_backward":
        y = aten.avg_pool2d(x, *options)
        return lambda: aten.avg_pool2d_backward(y, x, *options)
    if kernel == shape[2:]:
        # What models call for a global average, and much faster than avg_pool2d.
        return lambda: torch.nn.functional.adaptive_avg_pool2d(x, 1)
    return lambda: torch.nn.functional.avg_pool2d(x, *options)


def torch_conv(words: list[str], keys: dict[str, str], device: str) -> Run:
    import torch

    torch.backends.cudnn.allow_tf32 = False
    op, dtype = words
    shape, kernel, stride, pad = (sizes(keys[key]) for key in ("shape", "kernel", "stride", "pad"))
    groups = int(keys.get("groups", 1))
    order = torch.channels_last if keys["layout"] == "nhwc" else torch.contiguous_format
    x, w = (
        torch.randn(each, dtype=getattr(torch, TORCH_TYPES[dtype]), device=device).contiguous(memory_format=order)
        for each in (shape, [int(keys["filters"]), shape[1] // groups, *kernel])
    )
    layer = (stride, pad, [1, 1], False, [0, 0], groups)
    if op == "conv":
        return lambda: torch.convolution(x, w, None, *layer)
    dy, wanted = torch.convolution(x, w, None, *layer), [op.endswith("data"), op.endswith("weights"), False]
    return lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *layer, wanted)


TORCH_PEERS = {"gemm": torch_linear, "pool": torch_pool, "conv": torch_conv}


def peer_seconds(gpu: Gpu, line: str) -> float:
    words = [word for word in line.split() if "=" not in word]
    keys = dict(word.split("=") for word in line.split() if "=" in word)
    with ExitStack() as cleanup:
        if words[0] == "gemm" and "bias" not in keys:
            return gpu.time(bare_gemm(gpu, words[1], keys, cleanup))
        import torch

        cleanup.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(gpu.stream.value)))
        return gpu.time(TORCH_PEERS.get(words[0].split("_")[0], torch_level_1)(words, keys, "cuda"))


def output_of(program: str, *arguments: str) -> str:
    return subprocess.check_output([program, *arguments, "--backends=cuda"], text=True)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    program = sys.argv[1]
    ops = [line for line in Path(sys.argv[2]).read_text().splitlines() if line and not line.startswith("#")]
    release = re.findall(r"cuBLAS (\d+)\.(\d+)\.(\d+)", output_of(program, "backends"))[0]
    gpu = Gpu([int(number) for number in release])
    # The sides take turns, so that a drifting clock meets both.
    pairs: dict[str, list[tuple[float, float]]] = {}
    for _ in range(ROUNDS):
        for row in map(json.loads, output_of(program, "bench", "--json", *ops).splitlines()):
            if row["ran_on"] != "cuda":
                sys.exit(f"{row['op']} ran on {row['ran_on']}")
            pairs.setdefault(row["op"], []).append((row["seconds"], peer_seconds(gpu, row["op"])))
    print(f"Medians of {ROUNDS} rounds\n{'ours us':>10} {'peer us':>10}  ratio  goal    op")
    for line, times in pairs.items():
        ours, peer = (statistics.median(side) * 1e6 for side in zip(*times, strict=True))
        ratio = statistics.median(ours / peer for ours, peer in times)
        goal = GOALS.get(line.split()[0])
        verdict = "" if goal is None else "met" if ratio <= goal else "MISSED"
        print(f"{ours:10.1f} {peer:10.1f}  {ratio:5.2f}  {verdict:6}  {line}")


if __name__ == "__main__":
    main()
