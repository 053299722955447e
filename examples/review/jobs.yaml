defaults:
  queue: review
  mode: sharded
  run: {handler: review}
  stall_timeout: 1m
jobs:
  - {name: review, shards: 10}
  - {name: review-whole, shards: 1}
