"""ONNX files of a trained model. The modules here need the `export` extra."""
