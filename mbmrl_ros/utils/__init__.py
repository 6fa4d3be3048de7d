"""Utilities: arrays, errors, files, processes and text."""
