#!/usr/bin/env bash
# Builds the three programs, packs them into DIR (default: dist), and prints the archive's path.
set -euo pipefail
out=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."
scripts/setup.sh build
cargo build --locked --release --workspace --bins >&2

bin=${CARGO_TARGET_DIR:-target}/release
name=duely-$("$bin/duely" --version | cut -d' ' -f2)-$(rustc -vV | sed -n 's/^host: //p')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
install -D -s -t "$stage/$name/bin" "$bin"/{duely,duely-master,duely-worker}
cp -r README.md docs proto deploy "$stage/$name"
mkdir -p "$out"
tar -C "$stage" --owner=0 --group=0 -czf "$out/$name.tar.gz" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
