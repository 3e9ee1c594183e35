"""Which models each format of export takes."""

FORMATS = ("ctranslate2", "onnx", "litert", "savedmodel")


def formats_for(task: str, family: str | None) -> tuple[str, ...]:
    # A SavedModel writes text only with a SentencePiece vocabulary, which BART lacks.
    if task in ("generate", "transcribe") or family == "bart":
        return ("ctranslate2",)
    if task == "translate":
        return ("ctranslate2", "savedmodel")
    return ("onnx", "litert") if task in ("choose", "fill") else FORMATS[1:]
