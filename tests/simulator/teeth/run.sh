#!/usr/bin/env bash
# Shows that the simulator has teeth. Each patch beside this script takes one safeguard out of a
# scratch copy of the tree, and a sweep must then fail. Prints the first seed and the check.
#
# Usage: run.sh [NAME...]    SEEDS bounds each sweep. PROFILE is cargo's.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../.." && pwd)
profile=${PROFILE:-sim}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target/teeth}

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
(cd "$root" && git ls-files -z --cached --others --exclude-standard | tar --null -T - -cf -) |
    tar -xmf - -C "$copy"
cd "$copy"

if [ $# -eq 0 ]; then
    for patch in "$here"/*.patch; do set -- "$@" "$(basename "$patch" .patch)"; done
fi
status=0
for name in "$@"; do
    git apply "$here/$name.patch"
    # What a patch leaves unused is no news.
    if ! built=$(cargo build --locked --profile "$profile" -p duely-simulator 2>&1); then
        echo "$built" >&2
        exit 1
    fi
    sweep=$("$CARGO_TARGET_DIR/${profile/#dev/debug}/duely-simulator" --seeds "${SEEDS:-5000}" \
        2>/dev/null || true)
    if caught=$(grep -m1 '^seed [0-9]* failed' <<<"$sweep"); then
        echo "$name: ${caught:0:160}"
    else
        echo "$name: NOT CAUGHT"
        status=1
    fi
    git apply --reverse "$here/$name.patch"
done
exit "$status"
