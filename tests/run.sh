#!/usr/bin/env bash
# Sets up whatever is missing and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
local/setup.sh test
# shellcheck source=path.sh
. ./path.sh
exec "$sparse_dropout_python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
