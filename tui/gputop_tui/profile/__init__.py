"""The profiler on screen: taking captures, and exploring them and other trace files."""
