#!/usr/bin/env bash
# Builds and checks the Go SDK, its example and its conformance sample.
#
#   run.sh lint           gofmt, go vet, staticcheck, and the generated code against proto/
#   run.sh protos         generate the packages that come from proto/
#   run.sh test [ARGS]    go test; DUELY_PROGRAM is the path of duely
#   run.sh samples DIR    build the conformance sample and the caller into DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

"$scripts/setup.sh" go
# Every command has the same flags, so that gRPC is compiled once.
export GOFLAGS='-race -trimpath -buildvcs=false -ldflags=-w'
# The race detector needs cgo, which the Go that setup.sh fetches has turned off.
export CGO_ENABLED=1 CC=${CC:-gcc}
module=duely.invalid/duely
samples=$root/tests/conformance/samples/go
modules=("$here" "$root/examples/go" "$samples")

# generate DIR: writes the generated packages under DIR.
generate() {
  local file options=module=$module
  cd "$root/proto"
  for file in duely/v1/*.proto; do options+=,M$file=$module/duelypb; done
  options+=,Mduely/worker/v1/worker.proto=$module/internal/workerpb
  protoc -I . duely/v1/*.proto duely/worker/v1/worker.proto \
    --plugin="protoc-gen-go=$(go -C "$here/tools" tool -n protoc-gen-go)" \
    --plugin="protoc-gen-go-grpc=$(go -C "$here/tools" tool -n protoc-gen-go-grpc)" \
    --go_out="$options:$1" --go-grpc_out="$options:$1"
}

lint() {
  local dir unformatted
  "$scripts/setup.sh" build staticcheck
  fresh=$(mktemp -d)
  trap 'rm -rf "$fresh"' EXIT
  generate "$fresh"
  for dir in duelypb internal/workerpb; do
    # The header names protoc's version, which differs from machine to machine.
    diff -ru -x doc.go -I '^//.*protoc  *v[0-9]' "$here/$dir" "$fresh/$dir" ||
      die "sdks/go/$dir does not match proto/; run: make go-protos"
  done
  unformatted=$(gofmt -l "${modules[@]}")
  [[ -z $unformatted ]] || die "run gofmt -w on: $unformatted"
  for dir in "${modules[@]}"; do
    (cd "$dir" && go vet ./... && staticcheck -checks all ./...)
  done
}

case ${1:-} in
  lint) lint ;;
  protos) generate "$here" ;;
  test)
    # The tests start duely, which Go's cache of test results knows nothing about.
    go -C "$here" test -count=1 ./... "${@:2}"
    go -C "$root/examples/go" test -count=1 ./... "${@:2}"
    ;;
  samples) go -C "$samples" build -o "$(cd "${2:?give a directory}" && pwd)/" ./... ;;
  *) die "usage: run.sh lint | protos | test [ARGS] | samples DIR" ;;
esac
