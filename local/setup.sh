#!/usr/bin/env bash
# Makes sure that Python has what the recipe needs and, given extras of pyproject.toml such as "test,lint", those too.
# An environment that has it all is used as it is; otherwise .venv is made.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
extra=${1:-}
venv=$root/.venv
[[ -f $root/pyproject.toml ]] || exit 0 # laid out by an installed package, which brought its dependencies

# shellcheck source=path.sh
. "$root/path.sh"
"$sparse_dropout_python" "$root/local/requirements.py" --check "$extra" && exit 0

fail() { echo "error: $1"$'\n'"The log is $venv/install.log" >&2 && exit 1; }
# On a terminal the installers show their own progress bars.
shown() { if [[ -t 2 ]]; then PIP_LOG=$venv/install.log "$@" >&2; else "$@" &>>"$venv/install.log"; fi; }
echo "Installing Python packages into $venv (once; a few minutes)" >&2
mkdir -p "$venv"
exec 8>>"$venv/.lock" && flock 8 # one installation at a time
if [[ ! -x $venv/bin/python3 || -e $venv/unfinished ]]; then
  touch "$venv/unfinished"
  "$sparse_dropout_python" -m venv "$venv" &>"$venv/install.log" ||
    fail "cannot make a virtual environment; on Debian or Ubuntu, install python3-venv"
fi
mapfile -t packages < <("$venv/bin/python3" "$root/local/requirements.py" "$extra")
pip=("$venv/bin/python3" -m pip)
torch=torch==2.13.0
: >"$venv/install.log"
# pip's own choice is the newest CUDA build: gigabytes for a machine with no GPU, and useless with an older driver.
# uv picks the build that fits. Someone who has told pip where to look gets what is there.
if ! "${pip[@]}" config list | grep -E 'index-url|find-links|no-index' >/dev/null; then
  { shown "${pip[@]}" install uv && shown "$venv/bin/python3" -m uv pip install --torch-backend=auto "$torch"; } ||
    echo "warning: could not get the build of PyTorch that fits this machine; trying pip's" >&2
fi
shown "${pip[@]}" install "$torch" "${packages[@]}" || fail "pip failed: $(tail -n 1 "$venv/install.log")"
for site in "$venv"/lib/*/site-packages; do echo "$root/recipe" >"$site/sparse_dropout.pth"; done
rm -f "$venv/unfinished"
