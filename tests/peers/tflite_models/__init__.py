"""Writes TFLite models, and runs them on the tflite-micro wheel, which defines their results."""
