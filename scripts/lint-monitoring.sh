#!/usr/bin/env bash
# Checks the alert rules, runs their tests, and parses the dashboard's queries.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

"$scripts/setup.sh" monitoring
cd "$scripts/../deploy/monitoring"
promtool check rules --lint-fatal alerts.yml
promtool test rules alerts.test.yml

# promtool reads queries only as rules, so each of the dashboard's becomes one.
rules=$(mktemp)
trap 'rm -f "$rules"' EXIT
perl -MJSON::PP -0777 -ne '
  my @queries = map { $_->{expr} =~ s/\$__rate_interval/5m/gr }
    map { @{ $_->{targets} // [] } } @{ decode_json($_)->{panels} };
  my @rules = map { +{ record => "panel:$_", expr => $queries[$_] } } 0 .. $#queries;
  print encode_json({ groups => [{ name => "dashboard", rules => \@rules }] })' \
  dashboard.json >"$rules"
promtool check rules "$rules"
