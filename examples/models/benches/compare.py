"""Times ResNet-18 in polyblas, PyTorch and ONNX Runtime, in alternating passes, and checks that their logits agree."""

import argparse
import io
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import onnxruntime
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]

# Long enough for the other sides' idle threads to stop spinning.
PAUSE_SECONDS = 0.05


def convolve(weights: Weights, x: Tensor, conv: str, norm: str, stride: int) -> Tensor:
    filters = weights[conv + ".weight"]
    return functional.batch_norm(
        functional.conv2d(x, filters, None, stride, filters.numpy().shape[2] // 2),
        running_mean=weights[norm + ".running_mean"],
        running_var=weights[norm + ".running_var"],
        weight=weights[norm + ".weight"],
        bias=weights[norm + ".bias"],
    )


def torch_logits(weights: Weights, image: Tensor) -> Tensor:
    x = convolve(weights, image, "conv1", "bn1", 2).relu_()
    x = functional.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    for index in range(8):
        name = f"layer{index // 2 + 1}.{index % 2}."
        stride = 2 if index in (2, 4, 6) else 1
        hidden = convolve(weights, x, name + "conv1", name + "bn1", stride).relu_()
        if stride == 2:
            x = convolve(weights, x, name + "downsample.0", name + "downsample.1", 2)
        x = convolve(weights, hidden, name + "conv2", name + "bn2", 1).add_(x).relu_()
    return functional.linear(functional.adaptive_avg_pool2d(x, 1).flatten(1), weights["fc.weight"], weights["fc.bias"])


def test_pattern() -> Tensor:
    index = torch.arange(224, dtype=torch.float64)
    planes = [torch.sin(0.1 * index[:, None] + 0.07 * scale * index) for scale in (1, 2, 3)]
    return torch.stack(planes).float().unsqueeze(0)


def peers(weights: Weights, image: Tensor, threads: int) -> dict[str, Callable[[], Tensor]]:
    """PyTorch frozen for inference, which folds the batch norms and packs the weights, and ONNX Runtime's best graph."""
    torch.set_num_threads(threads)
    model, exported, options = torch.nn.Module().eval(), io.BytesIO(), onnxruntime.SessionOptions()
    model.forward = lambda x: torch_logits(weights, x)
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(model, image))
    torch.onnx.export(model, (image,), exported, input_names=["image"], dynamo=False)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return {
        f"PyTorch {torch.__version__}": lambda: frozen(image),
        f"ONNX Runtime {onnxruntime.__version__}": lambda: torch.tensor(session.run(None, {"image": image.numpy()})[0]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    runs = peers(load_file(arguments.model), test_pattern(), arguments.threads)
    settings = {"RESNET18_MODEL": str(arguments.model.resolve()), "POLYBLAS_THREADS": str(arguments.threads)}
    times: dict[str, list[float]] = {name: [] for name in ["polyblas", *runs]}
    with subprocess.Popen(
        ["cargo", "bench", "--quiet", "--bench", "forward"],
        cwd=Path(__file__).parent,
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as worker:
        assert worker.stdin and worker.stdout
        # Each side's first pass of a round wakes its threads and warms the caches, and its second is timed.
        for _ in range(arguments.rounds):
            time.sleep(PAUSE_SECONDS)
            print("\n", file=worker.stdin, flush=True)
            worker.stdout.readline()
            seconds, _space, logits = worker.stdout.readline().partition(" ")
            if not logits:
                raise SystemExit("the polyblas side failed")
            times["polyblas"].append(float(seconds))
            for name, run in runs.items():
                time.sleep(PAUSE_SECONDS)
                torch.testing.assert_close(torch.tensor([json.loads(logits)]), run(), atol=1e-3, rtol=0)
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)

    for name, own in times.items():
        ratio = median(theirs / ours for theirs, ours in zip(own, times["polyblas"]))
        print(f"{name}: median {median(own) * 1e3:.1f} ms, best {min(own) * 1e3:.1f} ms, {ratio:.2f} of our time")


if __name__ == "__main__":
    main()
