"""Loaded by Python at start-up, in the tests that kill a run. It halts the run at a set point, for the test to kill."""

import os
import sys
import time


class Watcher:
    def __init__(self, stream):
        self.stream, self.seen = stream, False

    def write(self, text):
        self.seen = self.seen or os.environ["FREEZE_AT"] in text
        return self.stream.write(text)

    def __getattr__(self, name):
        return getattr(self.stream, name)


def freeze(event, _arguments):
    # Just before a file would be put in place: the work is done, and nothing of it is recorded.
    if event == "os.rename" and sys.stderr.seen:
        print("frozen", file=sys.stderr, flush=True)
        time.sleep(600)


sys.stderr = Watcher(sys.stderr)
sys.addaudithook(freeze)
