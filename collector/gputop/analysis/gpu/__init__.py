"""Where a GPU's time went: kernels, copies, graphs, launches and collectives."""
