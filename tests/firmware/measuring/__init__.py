"""What tests/firmware/measure-model runs."""
