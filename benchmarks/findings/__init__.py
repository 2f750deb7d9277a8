"""Whether findings name the right fault, line and gain, on real jobs that each have a cure."""
