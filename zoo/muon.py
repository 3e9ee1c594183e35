"""The recipe's Muon for a model that computes in bfloat16."""

from typing import Any

import keras
import numpy as np
from keras import ops


# It keeps Keras's class name and settings, by which a checkpoint knows its optimizer.
@keras.saving.register_keras_serializable(package="keras_attn.zoo")
class Muon(keras.optimizers.Muon):
    """Orthogonalises in bfloat16, as Muon's authors do. Momentum and weights stay in float32."""

    def zeropower_via_newtonschulz5(self, x: Any, steps: int) -> Any:
        is_tall = x.shape[0] > x.shape[1]
        # At this scale the polynomial's last factor is 1, which spares each step its scalings.
        scale, eye = self.muon_c**0.25, np.eye(min(x.shape), dtype="float32")
        first, third = (
            ops.cast(eye * f, "bfloat16") for f in (self.muon_a, self.muon_b / scale**2)
        )
        y = ops.cast(x * (scale / (ops.norm(x) + 1e-7)), "bfloat16")
        for _ in range(steps):
            gram = ops.transpose(y) @ y if is_tall else y @ ops.transpose(y)
            factor = gram @ (gram + third) + first
            y = y @ factor if is_tall else factor @ y
        return ops.cast(y, x.dtype) / scale
