"""The timeline of an open trace. Its modules need numpy, so they load with the first trace."""
