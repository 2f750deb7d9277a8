"""What the CPU did, and how that left the GPU idle."""
