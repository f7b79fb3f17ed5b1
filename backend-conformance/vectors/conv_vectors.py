"""Record what PyTorch computes for random convolutions or adaptive poolings, one JSON object a line.

usage: python conv_vectors.py conv|adaptive SEED COUNT > vectors.jsonl
"""

import json
import random
import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pool_vectors import Case, numbers

LARGEST_OUTPUT = 400


def halves(shape: Sequence[int]) -> Tensor:
    """Multiples of 0.5, which every type holds, and whose products add up exactly."""
    return (torch.randint(-6, 7, list(shape), dtype=torch.float64) / 2).requires_grad_()


def recorded(case: Case, y: Tensor, inputs: dict[str, Tensor]) -> Case:
    """The case with its inputs and output, and the gradients for a random dy."""
    dy = halves(y.shape).detach()
    gradients = torch.autograd.grad(y, list(inputs.values()), dy)
    tensors = inputs | {"y": y, "dy": dy} | {f"d{name}": d for name, d in zip(inputs, gradients, strict=True)}
    tensors.pop("dbias", None)
    return case | {"y_shape": list(y.shape)} | {name: numbers(tensor.detach()) for name, tensor in tensors.items()}


def convolution(rng: random.Random) -> Case | None:
    rank, groups, is_transposed = rng.randint(1, 3), rng.choice([1, 1, 2, 4]), rng.random() < 0.4
    channels, filters = (groups * rng.choice([1, 1, 2, 3]) for _ in range(2))
    sizes, kernel, stride, dilation = (
        [rng.randint(1, most) for _ in range(rank)] for most in ([24, 7, 4][rank - 1], 5 - rank, 3, 3)
    )
    pad = [[rng.randrange(taps + 1), rng.randrange(taps + 1)] for taps in kernel]
    ends = [end for axis in reversed(pad) for end in axis]
    case: Case = {"op": "conv_transpose" if is_transposed else "conv", "shape": [rng.randint(1, 2), channels, *sizes]}
    case |= {"filters": filters, "groups": groups, "kernel": kernel, "stride": stride, "dilation": dilation, "pad": pad}
    outer, inner = (channels, filters) if is_transposed else (filters, channels)
    inputs = {"x": halves(case["shape"]), "w": halves([outer, inner // groups, *kernel])}
    if rng.random() < 0.7:
        inputs["bias"] = halves([filters])
    output_pad = [rng.randrange(max(steps)) if is_transposed else 0 for steps in zip(stride, dilation, strict=True)]
    x = inputs["x"] if is_transposed else functional.pad(inputs["x"], ends)
    try:
        layer = (stride, [0] * rank, dilation, is_transposed, output_pad, groups)
        y = torch.convolution(x, inputs["w"], inputs.get("bias"), *layer)
        if is_transposed:
            # PyTorch pads both ends alike, so the output is cut here.
            y, case["output_pad"] = functional.pad(y, [-end for end in ends]), output_pad
    except RuntimeError:  # there is no output
        return None
    return recorded(case, y, inputs) if 0 < y.numel() <= LARGEST_OUTPUT else None


def adaptive_pooling(rng: random.Random) -> Case | None:
    rank, kind = rng.randint(1, 3), rng.choice(["max", "avg_exclude_pad"])
    sizes, output = ([rng.randint(1, [23, 9, 4][rank - 1]) for _ in range(rank)] for _ in range(2))
    case: Case = {"kind": kind, "shape": [rng.randint(1, 2), rng.randint(1, 2), *sizes], "adaptive": output}
    x = halves(case["shape"])
    if kind == "max":
        y, indices = getattr(functional, f"adaptive_max_pool{rank}d_with_indices")(x, output)
        case["indices"] = numbers(indices)
    else:
        y = getattr(functional, f"adaptive_avg_pool{rank}d")(x, output)
    return recorded(case, y, {"x": x})


if __name__ == "__main__":
    draw, seed = {"conv": convolution, "adaptive": adaptive_pooling}[sys.argv[1]], int(sys.argv[2])
    generator = random.Random(seed)
    torch.manual_seed(seed)
    for _ in range(int(sys.argv[3])):
        while (vector := draw(generator)) is None:
            pass
        print(json.dumps({"source": f"pytorch {torch.__version__}"} | vector, separators=(",", ":")))
