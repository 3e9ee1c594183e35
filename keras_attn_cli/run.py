"""The options that every training command has."""

import contextlib
import dataclasses
import enum
import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from keras_attn_cli import options
from keras_attn_cli.console import import_zoo, say


class Precision(enum.StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    MIXED_BFLOAT16 = "mixed_bfloat16"
    MIXED_FLOAT16 = "mixed_float16"


@dataclasses.dataclass
class Run:
    """How long, where and in what precision to train, and what to write."""

    output: Annotated[Path, Option(help="The .keras file to write.", show_default=False)]
    minutes: Annotated[float | None, Option(help="The time budget.")] = None
    epochs: Annotated[int | None, Option(min=1, help="The budget in passes over the data.")] = None
    steps: Annotated[int | None, Option(min=1, help="The budget in batches.")] = None
    seed: options.Seed = 0
    checkpoints: Annotated[
        Path | None,
        Option(help="The folder from which a run goes on. [default: OUTPUT.checkpoints]"),
    ] = None
    checkpoint_every: Annotated[
        int | None, Option(min=1, help="Steps between checkpoints. [default: about a minute's]")
    ] = None
    restart: Annotated[bool, Option("--restart", help="Discard the checkpoints first.")] = False
    csv: Annotated[Path | None, Option(help="Log to this CSV file.")] = None
    tensorboard: Annotated[Path | None, Option(help="Log to this folder, for TensorBoard.")] = None
    tpu: Annotated[str | None, Option(help="A TPU's name or address, or local.")] = None
    precision: Annotated[
        Precision | None, Option(help="Of the arithmetic; weights stay float32. [default: float32]")
    ] = None
    json: options.Json = False

    def check(self, *files: Path | None) -> None:
        """Comes before any data is read, as a cluster must be joined before the first tensor."""
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise ValueError(f"--minutes must be above 0, not {self.minutes}.")
        options.require_files(*files)
        is_alone = self.tpu is None and not os.environ.get("TF_CONFIG")
        if is_alone or self.devices.is_chief:
            options.require_writable(self.output, ".keras")
            if self.csv is not None:
                options.require_writable(self.csv, ".csv", flag="--csv")

    def budget(self, **default: float) -> dict[str, Any]:
        """The arguments of `fit` that were given, or else `default`."""
        return options.given(minutes=self.minutes, epochs=self.epochs, steps=self.steps) or default

    @functools.cached_property
    def devices(self) -> Any:
        import_zoo()
        import keras_attn as ka

        devices = ka.Devices.find(self.tpu)
        if devices.count > 1:
            say(f"Each batch is split over {devices.count} devices of {devices.workers} worker(s).")
        return devices

    @property
    def dtype(self) -> str | None:
        if self.precision in (Precision.BFLOAT16, Precision.FLOAT16):
            return f"mixed_{self.precision}"
        return self.precision and str(self.precision)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Where to make the model."""
        devices = self.devices
        import keras

        before = keras.config.dtype_policy()
        keras.utils.set_random_seed(self.seed)
        keras.config.set_dtype_policy(self.dtype or before)
        try:
            with devices.scope():
                yield
        finally:
            keras.config.set_dtype_policy(before)


def training_command(command: Callable[..., None]) -> Callable[..., None]:
    """Offers the fields of `Run` as options, in place of the command's first parameter."""
    shared = inspect.signature(Run).parameters

    @functools.wraps(command)
    def with_run(**given: Any) -> None:
        command(Run(**{name: given.pop(name) for name in shared}), **given)

    _, *own = inspect.signature(command).parameters.values()
    offered = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    with_run.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
    return with_run
