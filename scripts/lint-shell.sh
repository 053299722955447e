#!/usr/bin/env bash
# Lints every shell script of the checkout.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

"$scripts/setup.sh" lint
cd "$scripts/.."
find . \( -name target -o -name node_modules -o -name '.?*' \) -prune -o -name '*.sh' -print0 |
  xargs -0 shellcheck --external-sources .ci/run
