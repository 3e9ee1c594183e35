"""The same models from our layers, Keras's stock layers and `torch.nn`, on generated inputs."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Shape:
    """A pre-norm model without dropout. `vocab` is the number of its outputs."""

    layers: int
    dim: int
    heads: int
    ffn_dim: int
    vocab: int
    batch: int
    length: int
    patch: int = 0  # For images, of `length` patches.
    has_decoder: bool = False

    @property
    def side(self) -> int:
        return round(self.length**0.5) * self.patch

    def forward_flops(self) -> float:
        attention = 4 * self.dim**2 + 2 * self.length * self.dim
        block = attention + 2 * self.dim * self.ffn_dim
        stacks = self.layers * (2 * block + attention if self.has_decoder else block)
        head = 0 if self.patch else self.dim * self.vocab
        return 2.0 * self.batch * self.length * (stacks + head)


FULL = {
    "Transformer-base step": Shape(6, 512, 8, 2048, 37000, 128, 64, has_decoder=True),
    "BERT-base step": Shape(12, 768, 12, 3072, 30522, 32, 512),
    "ViT-B step": Shape(12, 768, 12, 3072, 1000, 64, 196, patch=16),
    "decoding": Shape(6, 512, 8, 2048, 37000, 32, 64, has_decoder=True),
    "long attention": Shape(1, 512, 8, 0, 0, 1, 16384),
}
TINY = {
    name: dataclasses.replace(
        shape, layers=1, dim=16, heads=2, ffn_dim=16, vocab=20, batch=2, length=4
    )
    for name, shape in FULL.items()
}
