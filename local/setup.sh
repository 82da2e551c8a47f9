#!/usr/bin/env bash
# Makes sure that Python has what the recipe needs, or with "test" what its tests need too.
# An environment that has it all is used as it is; otherwise .venv is made.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
extra=${1:-}
[[ -f $root/pyproject.toml ]] || exit 0 # laid out by an installed package, which brought its dependencies

complete() (
  # shellcheck source=/dev/null
  . "$root/path.sh"
  python3 "$root/local/requirements.py" --check "$extra"
)
complete && exit 0

echo "Installing Python packages into $root/.venv (once; a few minutes)" >&2
exec 8<"$root/pyproject.toml" && flock 8 # one installation at a time
if ! python3 -m venv "$root/.venv"; then
  echo "error: cannot make a virtual environment; on Debian or Ubuntu, install python3-venv" >&2
  exit 1
fi
mapfile -t packages < <(python3 "$root/local/requirements.py" "$extra")
touch "$root/.venv/unfinished"
if ! "$root/.venv/bin/python3" -m pip install torch==2.13.0 "${packages[@]}" >"$root/.venv/install.log" 2>&1; then
  echo "error: pip failed: $(tail -n 1 "$root/.venv/install.log")"$'\n'"The log is $root/.venv/install.log" >&2
  exit 1
fi
rm "$root/.venv/unfinished"
