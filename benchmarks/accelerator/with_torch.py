"""Each work from `torch.nn`. As under Keras, each step's inputs come from the host."""

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Model(nn.Module):
    def __init__(self, shape):
        super().__init__()
        sizes = (shape.dim, shape.heads, shape.ffn_dim, 0.0, "gelu")
        layout = {"batch_first": True, "norm_first": True}
        self.shape, self.table = shape, nn.Embedding(shape.vocab, shape.dim)
        self.positions = nn.Parameter(torch.randn(shape.length, shape.dim))
        block, norm = nn.TransformerEncoderLayer(*sizes, **layout), nn.LayerNorm(shape.dim)
        self.encoder = nn.TransformerEncoder(block, shape.layers, norm, enable_nested_tensor=False)
        if shape.has_decoder:
            block, norm = nn.TransformerDecoderLayer(*sizes, **layout), nn.LayerNorm(shape.dim)
            self.decoder = nn.TransformerDecoder(block, shape.layers, norm)
        if shape.patch:
            self.patches = nn.Conv2d(3, shape.dim, shape.patch, shape.patch)

    def forward(self, x):
        if self.shape.patch:
            hidden = self.encoder(self.patches(x).flatten(2).mT + self.positions).mean(1)
        else:
            hidden = self.encode(x)
        return (
            self.decode(x, hidden, x) if self.shape.has_decoder else hidden
        ) @ self.table.weight.T

    def encode(self, ids):
        return self.encoder(self.table(ids) + self.positions, src_key_padding_mask=ids == 0)

    def decode(self, ids, memory, source):
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1], DEVICE)
        x = self.table(ids) + self.positions[: ids.shape[1]]
        return self.decoder(
            x, memory, mask, memory_key_padding_mask=source == 0, tgt_is_causal=True
        )


def training_step(shape):
    model = Model(shape).to(DEVICE)
    x = y = torch.randint(1, shape.vocab, (shape.batch, shape.length))
    if shape.patch:
        x, y = torch.rand(shape.batch, 3, shape.side, shape.side), y[:, 0]

    def loss():
        logits = model(x.to(DEVICE)).flatten(0, -2)
        return nn.functional.cross_entropy(logits, y.to(DEVICE).flatten())

    return _step(torch.optim.Adam(model.parameters()), loss)


def decoding(shape):
    """It has no cache, so each step reads the whole prefix."""
    model = Model(shape).to(DEVICE).eval()
    source = torch.randint(1, shape.vocab, (shape.batch, shape.length), device=DEVICE)

    @torch.no_grad()
    @torch.autocast(DEVICE, torch.bfloat16)
    def search():
        memory, ids = model.encode(source), torch.ones_like(source[:, :1])
        for _ in range(shape.length):
            logits = model.decode(ids, memory, source)[:, -1:] @ model.table.weight.T
            ids = torch.cat([ids, logits.argmax(-1)], 1)
        return ids.cpu()

    return search


def long_attention(shape):
    layer = nn.MultiheadAttention(shape.dim, shape.heads, batch_first=True, device=DEVICE)
    data = torch.rand(shape.batch, shape.length, shape.dim)
    mask = nn.Transformer.generate_square_subsequent_mask(shape.length, DEVICE)

    def loss():
        x = data.to(DEVICE)
        return layer(x, x, x, need_weights=False, attn_mask=mask, is_causal=True)[0].mean().square()

    return _step(torch.optim.SGD(layer.parameters()), loss)


def _step(optimizer, compute_loss):
    def step():
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = compute_loss()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
