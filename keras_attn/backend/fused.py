"""The backend's fused attention kernel: PyTorch's anywhere, and cuDNN's under JAX."""

from keras import ops

from keras_attn.backend import NAME
from keras_attn.checks import Tensor, dtype_of


def has_fused_attention(q: Tensor) -> bool:
    if NAME != "jax":
        return bool(NAME == "torch")
    import jax

    return jax.default_backend() == "gpu" and dtype_of(q) in ("float16", "bfloat16")


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor | None:
    """Attention on (batch, heads, length, dim), or None if the kernel refuses these shapes.

    It takes a 4-D `mask` in which every query sees a key, or `causal`, but not both.
    """
    if NAME == "torch":
        import torch

        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
        )
    if mask is not None:
        mask = ops.broadcast_to(mask, (*mask.shape[:2], q.shape[2], k.shape[2]))
    q, k, v = (ops.swapaxes(x, 1, 2) for x in (q, k, v))
    try:
        heads = ops.dot_product_attention(
            q, k, v, mask=mask, scale=scale, is_causal=causal, flash_attention=True
        )
    except (ValueError, NotImplementedError, RuntimeError):  # What it serves depends on the card.
        return None
    return ops.swapaxes(heads, 1, 2)
