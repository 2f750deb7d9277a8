"""The parts of the monitor's main screen."""
