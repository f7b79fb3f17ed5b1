"""Record products on random quantised blocks, as the `gguf` package widens them, one JSON object a line.

usage: python quantised_vectors.py SEED COUNT > vectors.jsonl
"""

import json
import sys
from importlib.metadata import version

import gguf
import numpy as np

# Where a block's f16 scales lie.
SCALES = {"q8_0": [0], "q4_0": [0], "q4_k": [0, 2], "q6_k": [208]}


def product(rng: np.random.Generator, name: str) -> dict[str, object]:
    kind = gguf.GGMLQuantizationType[name.upper()]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    m, n, depth = int(rng.integers(1, 4)), int(rng.choice([1, 3, 17])), int(rng.integers(1, 3))
    blocks = rng.integers(0, 256, (n, depth, size), dtype=np.uint8)
    for at in SCALES[name]:
        # Powers of two beside small whole numbers keep every sum exact.
        scales = rng.choice([-0.5, -0.25, 0.125, 0.25, 0.5], (n, depth, 1)).astype("<f2")
        blocks[..., at : at + 2] = scales.view(np.uint8)
    a = rng.integers(-3, 4, (m, depth * weights))
    c = a @ gguf.dequantize(blocks.reshape(n, -1), kind).astype(np.float64).T
    case = {"source": f"gguf {version('gguf')}", "op": "gemm", "b_type": name, "m": m, "n": n, "k": depth * weights}
    return case | {"a": a.ravel().tolist(), "b_hex": blocks.tobytes().hex(), "c": c.ravel().tolist()}


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]))
    for index in range(int(sys.argv[2])):
        print(json.dumps(product(generator, list(SCALES)[index % len(SCALES)]), separators=(",", ":")))
