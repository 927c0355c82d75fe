"""Inference with an encoder of BERT-base's shape and random weights, on 128 sequences of 128 tokens."""

import torch
from torch import Tensor, nn

from ape.measure.accuracy import relative_error
from examples.comparison import Agreement, Application, main


class Layer(nn.Module):  # type: ignore[misc]
    """One layer, written out because `nn.TransformerEncoderLayer` takes an approximate GELU on a GPU's fused path."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.project, self.merge = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        x = self.first_norm(x + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.feed(x))


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, words: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(512, width)
        self.layers = nn.Sequential(nn.LayerNorm(width), *(Layer(width, heads) for _ in range(depth)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.words(tokens) + self.places.weight[: tokens.shape[1]])


def inputs(small: bool) -> tuple[Encoder, Tensor]:
    model = Encoder(100, 64, 4, 2) if small else Encoder(30522, 768, 12, 12)
    return model.eval(), torch.randint(model.words.num_embeddings, (4, 16) if small else (128, 128))


def encode(model: Encoder, tokens: Tensor) -> Tensor:
    with torch.inference_mode():
        return model(tokens)


def agreement(ours: Tensor, native: Tensor, *_: object) -> Agreement:
    gap = relative_error(ours, native)
    return gap < 1e-5, f"hidden states within {gap:.1e}"


APPLICATION = Application("BERT-base encoder", inputs, encode, agreement)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
