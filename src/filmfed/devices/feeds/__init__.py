"""Carries examples to the device that trains on them."""
