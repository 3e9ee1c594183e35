"""The key/value cache: plain tensors whose first axis is the batch. The layout is private."""

from keras import ops

from keras_attn.backend import guard, write_slots
from keras_attn.checks import Tensor, require_shape

# "keys" and "values" are (batch, kv_heads, slots, head_dim); "mask" is (batch, slots).
Cache = dict[str, Tensor]


def empty_cache(shape: tuple[Tensor, ...], dtype: str) -> Cache:
    return {
        "keys": ops.zeros(shape, dtype),
        "values": ops.zeros(shape, dtype),
        "mask": ops.zeros((shape[0], shape[2]), "bool"),
    }


def write_cache(cache: Cache, new: Cache, offset: Tensor) -> Cache:
    """A cache that holds `new` from slot `offset` on. Any slots after it are hidden."""
    batch, heads, _, size = new["keys"].shape
    axes = "(batch, heads, slots, dim)"
    require_shape("cache", cache["keys"], (batch, heads, None, size), axes, broadcast=False)
    rows, _, length, _ = ops.shape(new["keys"])
    slots = ops.shape(cache["keys"])[2]
    values = guard(
        new["values"],
        ops.logical_and(offset >= 0, offset + length <= slots),
        "The tokens do not fit in the cache. Give `init_cache` a larger `max_length`.",
    )

    index = ops.arange(slots) - offset
    real = new["mask"] if "mask" in new else ops.ones((rows, length), "bool")
    written = ops.logical_and(ops.take(real, ops.clip(index, 0, length - 1), 1), index < length)
    return {
        "keys": write_slots(cache["keys"], new["keys"], offset),
        "values": write_slots(cache["values"], values, offset),
        "mask": ops.where(index < 0, cache["mask"], written),
    }
