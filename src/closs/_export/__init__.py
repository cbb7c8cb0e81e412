"""A fitted model's scores and probabilities, as ONNX operators. Only `closs.onnx` imports this."""
