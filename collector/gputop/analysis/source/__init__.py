"""GPU time by the code that launched it: lines, modules, operators and whole stacks."""
