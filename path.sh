# Puts this recipe's Python, its library and Kaldi on PATH: . ./path.sh
# shellcheck shell=bash
sparse_dropout_root=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)
# `sparse-dropout init` writes the Python that installed the recipe here.
sparse_dropout_bin=$sparse_dropout_root/.venv/bin
if [[ -x $sparse_dropout_bin/python3 ]]; then PATH=$sparse_dropout_bin:$PATH; fi
if [[ -d $sparse_dropout_root/recipe/sparse_dropout ]]; then
  export PYTHONPATH=$sparse_dropout_root/recipe${PYTHONPATH:+:$PYTHONPATH}
fi
if [[ -d $sparse_dropout_root/utils ]]; then PATH=$sparse_dropout_root/utils:$PATH; fi
if ! PATH=$(python3 -m sparse_dropout.kaldi.install 2>/dev/null || { echo "$PATH" && false; }); then
  echo "error: the recipe needs python3 to be version 3.11 or later" >&2
  return 1
fi
export PATH LC_ALL=C PYTHONUTF8=1
