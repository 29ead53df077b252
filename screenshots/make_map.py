"""Draws map.png, the map of a trained detector: python screenshots/make_map.py

It needs Graphviz, transformers and timm, and downloads the weights from Hugging Face.
"""

import tempfile
from pathlib import Path

import torch
from transformers import DetrForObjectDetection

from trtviz.cli.main import main as trtviz

PICTURE = Path(__file__).resolve().parent / "map.png"


def main() -> int:
    detector = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    with torch.no_grad():
        program = torch.export.export(detector, (torch.zeros(1, 3, 480, 640),))
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "detr.pt2"
        torch.export.save(program, model)
        return trtviz(["export", str(model), "--exclude-op", "sigmoid", "-o", str(PICTURE)])


if __name__ == "__main__":
    raise SystemExit(main())
