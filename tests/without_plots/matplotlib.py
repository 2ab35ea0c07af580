"""Hides matplotlib from the processes that tests start. See conftest.py."""

raise ImportError
