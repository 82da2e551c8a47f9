"""run.sh's helper.

`stage.py plan OPTIONS...` checks the options and reads the settings, once, before anything is installed. It prints
the stages to run, the plan as one word, and the work directory. `stage.py N` runs a stage of the plan on its input.
"""

import base64
import pickle
import sys
from pathlib import Path

from sparse_dropout.commands import run
from sparse_dropout.commands.common import Invocation, guarded


def main() -> None:
    if sys.argv[1] == "plan":
        recipe = run.parse(Invocation(sys.argv[2:], "./run.sh", Path(__file__).absolute().parents[1] / "conf"))
        packed = base64.b64encode(pickle.dumps(recipe)).decode()
        print(recipe.first, recipe.last, packed, f"{recipe.work.absolute()}/.")  # the dot keeps a trailing space
    else:
        pickle.loads(base64.b64decode(sys.stdin.read())).run_stage(int(sys.argv[1]))


if __name__ == "__main__":
    guarded(main)
