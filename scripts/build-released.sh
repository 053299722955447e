#!/usr/bin/env bash
# Builds the programs of the last release from this repository's history, for the upgrade test.
# They go in ${XDG_CACHE_HOME:-~/.cache}/duely/released.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

commit=9489fbe
programs=$cache/released-$commit

if [[ ! -d $programs ]]; then
  git -C "$scripts" cat-file -e "$commit^{commit}" 2>/dev/null ||
    die "this clone lacks the released commit $commit; run: git fetch --unshallow"
  say "Building the released programs"
  mkdir -p "$cache"
  scratch=$(mktemp -d "$cache/scratch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  git -C "$scripts/.." archive "$commit" | tar -x -C "$scratch"
  (cd "$scratch" && CARGO_TARGET_DIR=target cargo build --locked --workspace --bins)
  mkdir "$scratch/programs"
  mv "$scratch"/target/debug/{duely,duely-master,duely-worker} "$scratch/programs"
  mv "$scratch/programs" "$programs"
fi
ln -sfn "$programs" "$cache/released"
