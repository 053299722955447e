#!/usr/bin/env bash
# run.sh [VIDEOS_OF_EACH_LINE]
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

apply_jobs
duely limit set encoder/news 4
duely limit set encoder/archive 1
jq -cn --argjson videos "${1:-20}" \
  'range($videos) as $video | {params: {line: ("archive", "news"), $video}}' | submit transcode
awk '{ busy[$2] += $1 == "start" ? 1 : -1; if (busy[$2] > most[$2]) most[$2] = busy[$2] }
  END { for (line in most) print line ": at most " most[line] " at once" }' encoded | sort
