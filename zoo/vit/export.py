"""Writing a ViT as a folder that `transformers` loads."""

from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from PIL import Image

from zoo.checkpoints import table
from zoo.checkpoints.writing import write_checkpoint
from zoo.errors import InputError
from zoo.files import PathLike
from zoo.labels import label_settings
from zoo.vit import names
from zoo.vit.config import ViTConfig

if TYPE_CHECKING:
    from zoo.vit.model import ViT


def write(model: "ViT", folder: PathLike) -> None:
    config = model.config
    if config.pooling != "token":
        raise InputError("The ViT of `transformers` always has a class token. Use `save`.")
    config = config.replace(pooler=config.pooler and not config.labels)
    prefix = names.PREFIX if config.labels else ""
    tensors = table.extract(model, names.rows(config, prefix))
    # Their table is for one size, and always learned.
    positions = model.patches.position_table(*(s // config.patch_size for s in config.image_size))
    tensors[prefix + names.POSITIONS] = lambda: keras.ops.convert_to_numpy(positions)

    height, width = config.image_size
    settings = {
        "model_type": "vit",
        "architectures": [names.ARCHITECTURES[config.task]],
        **{theirs: getattr(config, ours) for ours, theirs in names.SETTINGS.items()},
        "image_size": height if height == width else [height, width],
        **label_settings(config.labels, config.multi_label),
    }
    files = {"config.json": settings, "preprocessor_config.json": _preparation(config)}
    write_checkpoint(folder, files, tensors)


def _preparation(config: ViTConfig) -> dict[str, Any]:
    def size(sides: tuple[int, ...]) -> dict[str, int]:
        keys = ("height", "width") if len(sides) == 2 else ("shortest_edge",)
        return dict(zip(keys, sides, strict=True))

    return {
        "image_processor_type": "ViTImageProcessor",
        "size": size(config.resize_to or config.image_size),
        "do_center_crop": bool(config.resize_to),
        "crop_size": size(config.image_size),
        "resample": int(Image.Resampling[config.resample.upper()]),
        "rescale_factor": config.rescale,
        "image_mean": np.broadcast_to(config.mean, config.channels).tolist(),
        "image_std": np.broadcast_to(config.std, config.channels).tolist(),
    }
