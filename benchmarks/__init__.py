"""Measurements of speed and quality. None is part of the installed package."""
