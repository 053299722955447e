defaults:
  queue: orders
  timeout: 1m
  retry: {attempts: 3}
jobs:
  - {name: order, run: {handler: order}}
  - {name: make-invoice, run: {handler: make-invoice}}
