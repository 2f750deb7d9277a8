"""The trace formats of AMD's ROCm profilers."""
