"""Checking the fast steps on this machine, and timing them beside their peers. It needs no data and no network."""
