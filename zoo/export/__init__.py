"""Models as SavedModel, ONNX and LiteRT files. It needs TensorFlow, so it is imported late."""
