"""A model outside nnboost: as a torch module, or as an ONNX file."""
