"""DAMSM's image encoder, and the loss that it gives AttnGAN's generator."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GAMMA1, GAMMA2, GAMMA3 = 4, 5, 10


class ImageEncoder(nn.Module):
    """Maps images to regions [B, text, 17, 17] and a global vector [B, text]."""

    def __init__(self, text: int = 256, pretrained: bool = False) -> None:
        import timm  # An optional dependency, which the other systems do without.

        super().__init__()
        self.inception = timm.create_model("inception_v3.tv_in1k", pretrained=pretrained, num_classes=0)
        self.emb_features, self.emb_cnn_code = nn.Conv2d(768, text, 1, bias=False), nn.Linear(2048, text)
        for projection in (self.emb_features, self.emb_cnn_code):
            nn.init.uniform_(projection.weight, -0.1, 0.1)
        if not pretrained:
            # With timm's initialisation, and batch norm in eval mode, the features explode and the softmaxes saturate.
            for module in self.inception.modules():
                if isinstance(module, nn.Conv2d):
                    nn.init.kaiming_normal_(module.weight)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        regions = self.inception.forward_preaux(F.interpolate(images, 299, mode="bilinear"))
        return self.emb_features(regions), self.emb_cnn_code(self.inception.forward_postaux(regions).mean((2, 3)))


def matching_loss(scores: Tensor) -> Tensor:
    """Each image must pick its caption and each caption its image. As on COCO, no two share a class."""
    scores, answers = GAMMA3 * scores, torch.arange(len(scores), device=scores.device)
    return F.cross_entropy(scores, answers) + F.cross_entropy(scores.T, answers)


def word_loss(regions: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    regions, columns = regions.flatten(2), []
    for padded, length in zip(words, mask.sum(1).tolist(), strict=True):
        caption = padded[:length].repeat(len(regions), 1, 1)
        attention = (GAMMA1 * (caption @ regions).softmax(1)).softmax(2)
        cosines = F.cosine_similarity(caption, attention @ regions.mT, dim=2)
        columns.append((GAMMA2 * cosines).exp().sum(1).log())
    return matching_loss(torch.stack(columns, 1))


def sentence_loss(vectors: Tensor, sentences: Tensor) -> Tensor:
    return matching_loss(F.normalize(vectors) @ F.normalize(sentences).T)
