"""Does a model's text encoder find the right caption? `python -m benchmarks.retrieval DATA MODEL...`.

Each held-out image ranks its own first caption among those of all held-out images. An encoder that was trained on
pairs of captions has no image side, so there the image's last caption asks in its place.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import whatwhere
from whatwhere import Dataset
from whatwhere.data.holdout import select, with_splits
from whatwhere.models.captions import Reader
from whatwhere.text.damsm import sentence_scores, word_scores


@torch.inference_mode()
def scores(reader: Reader, data: Dataset) -> dict[str, Tensor]:
    """For each way of scoring: images by captions."""
    text = reader.encoder([sample.scene.captions[0] for sample in data])
    if reader.vision is None:
        return {"captions": reader.encoder([sample.scene.captions[-1] for sample in data]).sentence @ text.sentence.T}
    size = (reader.vision.size,) * 2
    pixels = np.stack([sample.image.convert("RGB").resize(size, Image.Resampling.BILINEAR) for sample in data])
    chunks = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1).to(reader.anchor.device).split(16)
    if reader.projection is None:
        return {"images": torch.cat([reader.vision.embedding(chunk) for chunk in chunks]) @ text.sentence.T}
    seen = [reader.projection(reader.vision(chunk)) for chunk in chunks]
    return {
        "sentence": torch.cat([sentence_scores(whole, text) for _, whole in seen]),
        "words": torch.cat([word_scores(regions, text) for regions, _ in seen]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    data = Dataset(s for s in select(with_splits(whatwhere.read_dataset(args.data)), "val") if s.scene.captions)
    print(f"{len(data)} held-out images. Chance: {1 / len(data):.2%} first, {10 / len(data):.1%} in the first ten")
    for name in args.models:
        for kind, table in scores(whatwhere.load(name).to("auto").generator.reader, data).items():
            ranks = (table >= table.diag()[:, None]).sum(1).float()  # A tie counts against it.
            first, ten = (ranks == 1).float().mean(), (ranks <= 10).float().mean()
            print(f"{name}, by {kind}: {first:.1%} first, {ten:.1%} in the first ten, median rank {ranks.median():.0f}")


if __name__ == "__main__":
    main()
