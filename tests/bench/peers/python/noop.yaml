# The jobs of the worker that consumes from Kafka.
jobs:
  - name: noop
    run: {handler: noop}
  - name: ten-noops
    steps:
      - {name: s1, run: {handler: noop}}
      - {name: s2, after: [s1], run: {handler: noop}}
      - {name: s3, after: [s2], run: {handler: noop}}
      - {name: s4, after: [s3], run: {handler: noop}}
      - {name: s5, after: [s4], run: {handler: noop}}
      - {name: s6, after: [s5], run: {handler: noop}}
      - {name: s7, after: [s6], run: {handler: noop}}
      - {name: s8, after: [s7], run: {handler: noop}}
      - {name: s9, after: [s8], run: {handler: noop}}
      - {name: s10, after: [s9], run: {handler: noop}}
