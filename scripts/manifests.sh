#!/usr/bin/env bash
#   manifests.sh render   writes deploy/manifests/duely.yaml from the chart's defaults
#   manifests.sh lint     checks the chart, the compose file, and that those manifests are current
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

"$scripts/setup.sh" kubernetes
cd "$scripts/.."
PATH=$cache/kubernetes/bin:$PATH
chart=deploy/helm/duely
manifests=deploy/manifests/duely.yaml

render() {
  echo "# Rendered from $chart by \`make manifests\`, for the namespace duely."
  helm template duely "$chart" --namespace duely --kube-version 1.34.0 | sed '/^ *$/d'
}

case ${1:-} in
  render) render >"$manifests" ;;
  lint)
    for mode in hpa keda none; do
      for serve in false true; do
        helm lint --strict --quiet "$chart" --kube-version 1.34.0 \
          --set "autoscaling.mode=$mode,serve.enabled=$serve"
      done
    done
    docker-compose config --quiet
    render | diff -u "$manifests" - || die "$manifests is stale: run \`make manifests\`"
    ;;
  *) die "usage: manifests.sh render|lint" ;;
esac
