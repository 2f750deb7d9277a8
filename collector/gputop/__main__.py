"""Runs the command as `python -m gputop`."""

from gputop.cli.main import main

raise SystemExit(main())
