# Puts this recipe's Python, its library and Kaldi on PATH: . ./path.sh
# shellcheck shell=bash
sparse_dropout_root=$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" && pwd)
# `sparse-dropout init` writes the Python that installed the recipe here.
sparse_dropout_python=$sparse_dropout_root/.venv/bin/python3
if [[ -x $sparse_dropout_python && ! -e $sparse_dropout_root/.venv/unfinished ]]; then
  PATH=${sparse_dropout_python%/*}:$PATH
elif ! sparse_dropout_python=$(python3 -c 'import sys, tomllib; print(sys.executable)' 2>/dev/null); then
  echo "error: the recipe needs python3 to be version 3.11 or later" >&2
  return 1
fi
if [[ -d $sparse_dropout_root/recipe/sparse_dropout ]]; then
  export PYTHONPATH=$sparse_dropout_root/recipe${PYTHONPATH:+:$PYTHONPATH}
fi
if [[ -d $sparse_dropout_root/utils ]]; then PATH=$sparse_dropout_root/utils:$PATH; fi
PATH=$("$sparse_dropout_python" -m sparse_dropout.kaldi.install || echo "$PATH")
export PATH LC_ALL=C
