"""Wired models: putting one together, turning it into stages and back, and computing it level by level."""
