"""TensorFlow Lite files, which run on LiteRT."""
