"""Judging live jobs and hosts: hangs, outliers, and whether a capture would work."""
