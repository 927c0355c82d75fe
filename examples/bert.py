"""Inference with an encoder of BERT-base's shape and random weights, on 128 sequences of 128 tokens."""

import torch
from torch import Tensor, nn

from examples.comparison import Agreement, Application, main


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, words: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(512, width)
        layers = (
            nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True)
            for _ in range(depth)
        )
        self.layers = nn.Sequential(nn.LayerNorm(width), *layers)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.places.weight[: tokens.shape[1]])


def inputs(small: bool) -> tuple[Encoder, Tensor]:
    model = Encoder(100, 64, 4, 2) if small else Encoder(30522, 768, 12, 12)
    return model.eval(), torch.randint(model.words.num_embeddings, (4, 16) if small else (128, 128))


def encode(model: Encoder, tokens: Tensor) -> Tensor:
    with torch.inference_mode():
        return model(tokens)


def agreement(ours: Tensor, native: Tensor, *_: object) -> Agreement:
    gap = float((ours - native).norm() / native.norm())
    return gap < 1e-5, f"hidden states within {gap:.1e}"


APPLICATION = Application("BERT-base encoder", inputs, encode, agreement)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
