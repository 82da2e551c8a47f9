#!/usr/bin/env bash
# Zheng et al., "Improving deep neural networks by using sparse dropout strategy", from audio to Table 1.
# ./run.sh runs a TIMIT sample, ./run.sh --corpus DIR all of TIMIT or your own recordings;
# ./run.sh --help has the rest.
# A stage redoes only what is missing or out of date, so running again is always safe.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=path.sh
. "$root/path.sh"

# Checks the options and settings before anything is installed, and prints the help if asked.
plan=$("$sparse_dropout_python" "$root/local/stage.py" plan "$@")
[[ $plan != usage:* ]] || { echo "$plan" && exit; }
read -r first last packed work <<<"$plan"

"$root/local/setup.sh" "$("$sparse_dropout_python" "$root/local/extras.py" "$@")"
# shellcheck source=path.sh
. "$root/path.sh" # again: there may be a new environment

mkdir -p -- "$work"
exec 9>>"$work/.lock"
flock -n 9 || { echo "error: another run is using $work; wait for it, or choose another --work" >&2 && exit 1; }

# A stage runs in the background so that a signal sent to this script alone reaches it at once.
trap 'kill "$!" 2>/dev/null; wait; exit 130' INT TERM HUP
stage() {
  if ((first <= $1 && $1 <= last)); then
    echo "== Stage $1: $2" >&2
    "$sparse_dropout_python" "$root/local/stage.py" "$1" <<<"$packed" &
    wait "$!"
  fi
}

stage 0 "data"            # data/{train,dev,test,lang}
stage 1 "features"        # data/*/feats.scp
stage 2 "GMM-HMM"         # exp/gmm and any on the way to it, with their graphs and decodings
stage 3 "alignments"      # exp/gmm_ali, exp/gmm_ali_dev
stage 4 "DBN"             # exp/dbn
stage 5 "fine-tuning"     # exp/{dnn,dropout0.4,dropout0.5,sparse}
stage 6 "hybrid decoding" # exp/*/decode_{dev,test}
stage 7 "report"          # exp/RESULTS, exp/results.json, exp/report.html
