#!/usr/bin/env bash
# Sets up whatever is missing and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=path.sh
. ./path.sh
local/setup.sh test
# shellcheck source=path.sh
. ./path.sh # again: there may be a new environment
exec python3 -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
