#!/usr/bin/env bash
# Builds and checks the TypeScript SDK. It installs the packages that it lacks.
#
#   run.sh lint             tsc, ESLint and Prettier, and whether src/generated is up to date
#   run.sh lint-peers       ESLint and Prettier, on the benchmarks in tests/bench/peers/node
#   run.sh build            compile the package into dist
#   run.sh format           Prettier
#   run.sh protos           generate src/generated from proto/
#   run.sh test [ARGS...]   the tests, with the duely in DUELY_PROGRAM; ARGS are for node --test
#   run.sh sample           build the conformance sample, and print its path
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

have npm || die "the TypeScript SDK needs npm and Node.js 20 or later: run nvm install 22"
cd "$here"
export PATH=$here/node_modules/.bin:$PATH
folders=(sdks/typescript examples/typescript tests/conformance/samples/typescript)

# Concurrent runs take turns to install and to build.
exec 9<package.json
flock 9
if ! cmp -s package-lock.json node_modules/.installed; then
  npm ci --ignore-scripts --no-audit --no-fund --loglevel error >&2
  cp package-lock.json node_modules/.installed
fi

build() {
  tsc --build . "$@" >&2
  flock -u 9
}

generate() {
  local options=forceLong=bigint,oneof=unions-value,removeEnumPrefix=true,unrecognizedEnum=false
  options+=,outputServices=generic-definitions,outputJsonMethods=false,useExactTypes=false
  options+=,comments=false,annotateFilesWithVersion=false,importSuffix=.js
  protoc -I "$root/proto" --ts_proto_out="$1" --ts_proto_opt="$options" \
    duely/v1/api.proto duely/worker/v1/worker.proto
}

format() {
  (cd "$root" && prettier --config "$here/.prettierrc" --ignore-path "$here/.prettierignore" \
    --log-level warn "$1" "${folders[@]/%//**/*.{ts,mts,mjs,json\}}")
}

check_style() {
  format --check
  (cd "$root" && eslint --config "$here/eslint.config.mjs" --max-warnings 0 "${folders[@]}")
}

case ${1:-} in
  lint)
    fresh=$(mktemp -d)
    trap 'rm -rf "$fresh"' EXIT
    generate "$fresh"
    diff -rq "$fresh" src/generated ||
      die "sdks/typescript/src/generated is not what proto/ gives: run make typescript-protos"
    build tests tsconfig.samples.json
    check_style
    ;;
  lint-peers)
    folders=(tests/bench/peers/node)
    check_style
    ;;
  build) build ;;
  format) format --write ;;
  protos)
    rm -rf src/generated
    mkdir src/generated
    generate src/generated
    ;;
  test)
    build tests
    tests=(tests/*.test.mts)
    tests=("${tests[@]/#tests/build}")
    node --test --test-reporter=spec --test-concurrency=3 --test-timeout=600000 \
      "${@:2}" "${tests[@]/%.mts/.mjs}"
    ;;
  sample)
    build tsconfig.samples.json
    echo "$here/build/samples/tests/conformance/samples/typescript/sample.mjs"
    ;;
  *) die "usage: run.sh lint | lint-peers | build | format | protos | test [ARGS...] | sample" ;;
esac
