# mypy: disable-error-code="import-not-found, import-untyped"
"""Checks the `tunecamp` back end with a trained network and real photographs.

    python benchmarks/pretrained.py [--weights FILE]

It needs a GPU, timm and scikit-image, and downloads `timm/resnet18.a1_in1k` unless it is given that
model's weights. Every convolution takes the bundled kernels. The exit code is 1 if a prediction
differs from torch's.
"""

from __future__ import annotations

import argparse

import skimage.data
import timm
import torch
from PIL import Image

from tunecamp_kernels.backend import compile_graph

DEVICE = "cuda"
PHOTOGRAPHS = (
    *("astronaut", "brick", "camera", "chelsea", "coffee", "coins"),
    *("grass", "gravel", "hubble_deep_field", "moon", "rocket"),
)


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights", help="the model's safetensors file")
    weights = parser.parse_args().weights
    source = {"file": weights} if weights else None
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, pretrained_cfg_overlay=source)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = [Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in PHOTOGRAPHS]
    x = torch.stack([prepare(image) for image in images]).to(DEVICE)

    torch.backends.cudnn.allow_tf32 = False
    expected = model.eval().to(DEVICE)(x)
    model, x = model.half(), x.half()
    compiled = torch.compile(model, backend=compile_graph, options={"tunecamp.measure": False})
    theirs, ours = model(x).float(), compiled(x).float()

    labels = timm.data.ImageNetInfo()
    for name, *scores in zip(PHOTOGRAPHS, theirs, ours, strict=True):
        found = [labels.index_to_description(int(each.argmax())).split(",")[0] for each in scores]
        print(f"{name:20}torch: {found[0]:24}tunecamp: {found[1]}")
    agreed = int((theirs.argmax(1) == ours.argmax(1)).sum())
    print(f"{agreed} of {len(PHOTOGRAPHS)} predictions agree.")
    for name, result in (("torch", theirs), ("tunecamp", ours)):
        print(
            f"rel_l2 of {name} against float32: {(result - expected).norm() / expected.norm():.1e}"
        )
    return 0 if agreed == len(PHOTOGRAPHS) else 1


if __name__ == "__main__":
    raise SystemExit(main())
