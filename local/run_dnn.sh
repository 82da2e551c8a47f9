#!/usr/bin/env bash
# The whole DNN stage on an existing Kaldi setup: local/run_dnn.sh exp/tri3 exp/dnn (see --help).
# No -u, because few path.sh files can take it.
set -eo pipefail
recipe=$(cd "$(dirname "$0")/.." && pwd)
arguments=("$@")
set --

# shellcheck source=/dev/null
if [[ -f path.sh ]]; then . ./path.sh || true; fi
if [[ -d $recipe/recipe/sparse_dropout ]]; then # a checkout, where nothing is bound to a Python yet
  "$recipe/local/setup.sh" "$(PYTHONPATH=$recipe/recipe python3 "$recipe/local/extras.py" "${arguments[@]}")"
  # shellcheck source=/dev/null
  . "$recipe/path.sh"
fi
exec "$recipe/steps_py/run_dnn.py" "${arguments[@]}"
