#!/usr/bin/env bash
# Gets what this machine lacks, or names the command that does.
#
#   setup.sh build      a C toolchain, protoc, and the OpenSSL and zlib headers
#   setup.sh lint       rustfmt, Clippy and shellcheck
#   setup.sh services   a JDK, and etcd and Kafka in ${XDG_CACHE_HOME:-~/.cache}/duely
#   setup.sh monitoring promtool, in the same place
#   setup.sh kubernetes Helm, kubectl, Kubernetes' servers and Compose, from conda-forge, likewise
#   setup.sh autoscaling   Prometheus from conda-forge, and prometheus-adapter, which Go builds, likewise
#   setup.sh go         Go 1.21 or later, likewise, which fetches the version that a module asks for
#   setup.sh staticcheck   Go's linter, from conda-forge, likewise
#   setup.sh python REQUIREMENTS SDK   a virtual environment, likewise, whose path it prints
#   setup.sh apt COMMAND PACKAGE   any other program, from a Debian package
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

missing=()

# Installs the Debian packages in $missing, if that needs no password.
install_missing() {
  ((${#missing[@]})) || return 0
  have apt-get || die "install your system's equivalent of these Debian packages: ${missing[*]}"
  local root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    sudo -n true 2>/dev/null || die "run: sudo apt-get install ${missing[*]}"
    root=(sudo -n "${root[@]}")
  fi
  say "Installing ${missing[*]}"
  "${root[@]}" apt-get -qq update >&2
  "${root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends \
    "${missing[@]}" >/dev/null
  missing=()
}

# unpack PROGRAM PACKAGE: puts one program or library in the cache. Unpacking a package, unlike
# installing it, needs no root and starts no system service.
unpack() {
  local program=$1 package=$2
  [[ -e $cache/bin/$program ]] && return 0
  mkdir -p "$cache/bin"
  if have "$program"; then
    ln -sf "$(command -v "$program")" "$cache/bin/$program"
    return 0
  fi
  have apt-get || die "install $program and put it on PATH"
  say "Fetching $program"
  make_scratch
  local apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/apt"
    -o "APT::Sandbox::User=$(id -un)")
  if [[ ! -d $scratch/lists ]]; then
    mkdir -p "$scratch/lists/partial" "$scratch/apt"
    "${apt[@]}" update >&2
  fi
  (cd "$scratch" && "${apt[@]}" download "$package" >&2)
  dpkg-deb -x "$scratch/${package}_"*.deb "$scratch/root"
  mv "$(find "$scratch/root/usr/"{bin,sbin,lib} -type f -name "$program" 2>/dev/null)" "$cache/bin/$program"
}

# Downloads go to a scratch directory and are moved into place whole, so that an interrupted or a
# concurrent run leaves nothing half made.
make_scratch() {
  [[ -n ${scratch:-} ]] && return 0
  mkdir -p "$cache"
  scratch=$(mktemp -d "$cache/scratch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
}

has_header() { echo "#include <$1>" | cc -E - >/dev/null 2>&1; }

has_proto_imports() {
  protoc -o /dev/null google/protobuf/descriptor.proto >/dev/null 2>&1
}

has_java() {
  local version
  version=$(java -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') && ((version >= 17))
}

build() {
  have cargo || die "install Rust with rustup"
  { have cc && have c++ && have make; } || missing+=(build-essential)
  have pkg-config || missing+=(pkg-config)
  have perl || missing+=(perl)
  have protoc || missing+=(protobuf-compiler)
  has_proto_imports || missing+=(libprotobuf-dev)
  pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
  # librdkafka's configure leaves OIDC out unless it finds libcurl here. Cargo links its own copy.
  pkg-config --exists libcurl 2>/dev/null || missing+=(libcurl4-openssl-dev)
  has_header zlib.h || missing+=(zlib1g-dev)
  install_missing
}

lint() {
  cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
  cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
  unpack shellcheck shellcheck
}

services() {
  local pom=$scripts/kafka/pom.xml libs
  libs=kafka-$(cksum <"$pom" | cut -d' ' -f1)
  # The tests compile a topic policy for the broker.
  { has_java && have javac; } || missing+=(default-jdk-headless)
  have prlimit || missing+=(util-linux)
  have openssl || missing+=(openssl)
  have curl || missing+=(curl)
  # For the examples.
  have jq || missing+=(jq)
  [[ -d $cache/$libs ]] || have mvn || missing+=(maven)
  install_missing
  has_java || die "Kafka needs Java 17 or later on PATH"
  unpack etcd etcd-server
  unpack etcdctl etcd-client
  # For the test that gives a worker a wrong clock.
  unpack libfaketimeMT.so.1 libfaketime
  # For the test of a worker behind a proxy.
  unpack nginx nginx
  if [[ ! -d $cache/$libs ]]; then
    say "Fetching Kafka"
    make_scratch
    cp "$pom" "$scratch/pom.xml"
    mvn -B -q -f "$scratch/pom.xml" -DoutputDirectory="$scratch/$libs" \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
    [[ -d $cache/$libs ]] || mv "$scratch/$libs" "$cache/"
  fi
  [[ $(readlink "$cache/kafka" || true) == "$libs" ]] || ln -sfn "$libs" "$cache/kafka"
}

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

golang() {
  local conda
  [[ -n $(go env GOTOOLCHAIN 2>/dev/null) ]] && return 0
  conda=$(find_conda) || die "install Go, or micromamba, which fetches it"
  say "Fetching Go"
  rm -rf "$cache/go"
  "$conda" create -q -y -p "$cache/go" --override-channels -c conda-forge go-nocgo >&2
  mkdir -p "$cache/bin"
  ln -sf "$cache/go/bin/go" "$cache/go/bin/gofmt" "$cache/bin/"
}

fetch_staticcheck() {
  local dir=$cache/staticcheck conda
  [[ -e $cache/bin/staticcheck ]] && return 0
  conda=$(find_conda) || die "install micromamba, which fetches staticcheck"
  say "Fetching staticcheck"
  rm -rf "$dir"
  "$conda" create -q -y -p "$dir" --override-channels -c conda-forge staticcheck=2026.1 >&2
  mkdir -p "$cache/bin"
  ln -sf "$dir/bin/staticcheck" "$cache/bin/"
}

# python_environment REQUIREMENTS SDK: the SDK's folder is linked in, so edits to it apply at once.
python_environment() {
  local python=${PYTHON:-python3} venv
  "$python" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  install_missing
  venv=$cache/python-$({ command -v "$python" && echo "$2" && cat "$1" "$2/pyproject.toml"; } |
    cksum | cut -d' ' -f1)
  mkdir -p "$cache"
  # A virtual environment cannot be moved into place, so concurrent runs take turns.
  (
    flock 9
    [[ -e $venv/complete ]] && exit 0
    say "Fetching the Python packages in $1"
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
      die "the Python SDK needs Python 3.10 or later; set PYTHON to one"
    "$python" -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$1" -e "$2" >&2
    touch "$venv/complete"
  ) 9>"$venv.lock"
  echo "$venv"
}

kubernetes() {
  local dir=$cache/kubernetes conda
  [[ -e $dir/complete ]] && return 0
  conda=$(find_conda) ||
    die "install micromamba, which fetches the Kubernetes tools that the chart is checked with"
  say "Fetching the Kubernetes tools"
  rm -rf "$dir"
  "$conda" create -q -y -p "$dir" --override-channels -c conda-forge \
    kubernetes-helm=4.2 kubernetes-client=1.34 kubernetes-server=1.34 docker-compose=5 >&2
  [[ -e $dir/bin/docker-compose ]] ||
    ln -s "$(find "$dir" -type f -name docker-compose | head -n 1)" "$dir/bin/docker-compose"
  touch "$dir/complete"
}

autoscaling() {
  local module=sigs.k8s.io/prometheus-adapter@v0.12.0 conda
  # Debian's Prometheus is built without the discovery of pods.
  if [[ ! -e $cache/bin/prometheus ]]; then
    conda=$(find_conda) || die "install micromamba, which fetches Prometheus"
    say "Fetching Prometheus"
    rm -rf "$cache/prometheus"
    "$conda" create -q -y -p "$cache/prometheus" --override-channels -c conda-forge prometheus >&2
    mkdir -p "$cache/bin"
    ln -sf "$cache/prometheus/bin/prometheus" "$cache/bin/"
  fi
  [[ -e $cache/bin/prometheus-adapter ]] && return 0
  golang
  say "Building prometheus-adapter, which takes some minutes"
  make_scratch
  # `go install` would also ask for the module's list of versions, which not every proxy has.
  (cd "$scratch" && go mod download "$module")
  CGO_ENABLED=0 go -C "$(go env GOMODCACHE)/$module" build -buildvcs=false -ldflags=-s \
    -o "$scratch/prometheus-adapter" ./cmd/adapter
  mv "$scratch/prometheus-adapter" "$cache/bin/"
}

(($#)) || set -- build lint services
while (($#)); do
  case $1 in
    build) build ;;
    lint) lint ;;
    services) services ;;
    monitoring) unpack promtool prometheus ;;
    kubernetes) kubernetes ;;
    autoscaling) autoscaling ;;
    go) golang ;;
    staticcheck) fetch_staticcheck ;;
    python)
      (($# >= 3)) || die "usage: setup.sh python REQUIREMENTS SDK"
      python_environment "$2" "$3"
      shift 2
      ;;
    apt)
      (($# >= 3)) || die "usage: setup.sh apt COMMAND PACKAGE"
      have "$2" || missing+=("$3")
      install_missing
      shift 2
      ;;
    *) die "usage: setup.sh [build] [lint] [services] [monitoring] [kubernetes] [autoscaling] [go] [staticcheck] [python REQUIREMENTS SDK] [apt COMMAND PACKAGE]" ;;
  esac
  shift
done
