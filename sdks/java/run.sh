#!/usr/bin/env bash
# Builds and checks the Java SDK.
#
#   run.sh lint              google-java-format, Checkstyle, and javac with -Xlint and -Werror
#   run.sh format            rewrite the sources as google-java-format wants them
#   run.sh test [ARGS...]    the SDK's tests; ARGS are for Maven. It installs the packages
#   run.sh test-installed    those packages, in projects outside the checkout
#   run.sh sample PROGRAMS   write PROGRAMS/duely-java-sample, the conformance suite's worker
#
# The tests start the `duely` that DUELY_PROGRAM names.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

sample=$root/tests/conformance/samples/java
# These JVMs live for seconds, so a quick start matters more than their top speed.
quick=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto)
export MAVEN_OPTS=${MAVEN_OPTS:-${quick[*]}}
# The example's own pom.xml names the newest Spring Boot that is supported.
OLDEST_BOOT=3.5.16

"$scripts/setup.sh" apt javac default-jdk-headless apt mvn maven

maven() { mvn -B -ntp -Dstyle.color=never "$@"; }

build() { maven -q -f "$here/pom.xml" -Pstrict -DskipTests package >&2; }

formatter() {
  local version=1.28.0 jar
  jar=$cache/google-java-format-$version-all-deps.jar
  [[ -e $jar ]] || maven -q -N -f "$here/pom.xml" dependency:copy -DoutputDirectory="$cache" \
    -Dartifact="com.google.googlejavaformat:google-java-format:$version:jar:all-deps"
  find "$here" "$sample" "$root/examples/java" -name target -prune -o -name '*.java' -print0 |
    xargs -0 java "${quick[@]}" -jar "$jar" "$@"
}

# outside PROJECT [BOOT_VERSION]: tests a copy of a project, which sees only what is installed.
outside() {
  local copy
  copy=$(mktemp -d "$scratch/project.XXXXXX")
  cp -r "$1/pom.xml" "$1/src" "$copy/"
  [[ -z ${2:-} ]] || perl -0pi -e "s|<version>[^<]*|<version>$2|" "$copy/pom.xml"
  maven -f "$copy/pom.xml" -DargLine="${quick[*]}" -Dmaven.compiler.failOnWarning \
    -Dmaven.test.redirectTestOutputToFile test
}

# The suite starts a JVM for each test. An archive of the classes that one short life loads makes
# those starts much quicker.
archive_classes() {
  local programs=$1 port probe
  read -r port probe < <(free_ports 2)
  "$programs/duely" dev --listen "127.0.0.1:$port" --data-dir "$scratch/data" >"$scratch/dev.log" 2>&1 &
  started+=($!)
  DUELY_SERVER=127.0.0.1:$port DUELY_LISTEN=127.0.0.1:$probe SAMPLE_JOB='{"name": "warm"}' \
    java "${quick[@]}" -XX:ArchiveClassesAtExit="$sample/target/classes.jsa" \
    -jar "$sample/target/sample.jar" >"$scratch/sample.log" 2>&1 &
  started+=($!)
  wait_for "the Java sample" $! "$scratch/sample.log" curl --noproxy '*' -fs "127.0.0.1:$probe/readyz"
  "$programs/duely" --server "127.0.0.1:$port" run warm --wait >/dev/null 2>&1
  kill $!
  wait $!
}

scratch=$(mktemp -d)
started=()
trap 'stop_pids "${started[@]}"; rm -rf "$scratch"' EXIT

case ${1:-} in
  lint)
    formatter --dry-run --set-exit-if-changed || die "run sdks/java/run.sh format"
    maven -q -N -f "$here/pom.xml" -Pstrict checkstyle:check
    build
    ;;
  format) formatter --replace ;;
  test) maven -f "$here/pom.xml" -Pstrict "${@:2}" install ;;
  test-installed)
    outside "$here/plain-project"
    outside "$root/examples/java"
    outside "$root/examples/java" "$OLDEST_BOOT"
    ;;
  sample)
    programs=${2:?usage: run.sh sample PROGRAMS}
    archive=$sample/target/classes.jsa
    if [[ ! -e $archive || -n $(find "$here" "$sample" "$root/proto" -type f -newer "$archive" \
      \( -name '*.java' -o -name '*.proto' -o -name '*.jar' -o -name pom.xml \) -print -quit) ]]; then
      unset "${!DUELY_@}"
      build
      archive_classes "$programs"
    fi
    printf '#!/usr/bin/env bash\nexec %s\n' "$(printf '%q ' java "${quick[@]}" -XX:-UsePerfData \
      -XX:SharedArchiveFile="$archive" -jar "$sample/target/sample.jar")" >"$programs/duely-java-sample"
    chmod +x "$programs/duely-java-sample"
    ;;
  *) die "usage: run.sh lint | format | test [ARGS...] | test-installed | sample PROGRAMS" ;;
esac
