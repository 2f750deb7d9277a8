"""Serves dynolog's JSON-RPC, which the `dyno` command speaks."""
