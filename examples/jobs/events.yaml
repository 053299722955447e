# Try: duely emit order.paid --data '{"id": "A17", "total": 40}', then duely events and duely graph
jobs:
  - name: invoice
    description: Starts for each paid order that costs something.
    trigger:
      event: order.paid
      if: event.total > 0
      params: {order: event.id}
    run:
      shell: tee "$DUELY_RESULT_FILE" < "$DUELY_INPUT_FILE"

  - name: pack
    description: Starts for each paid order.
    trigger:
      event: order.paid
      params: {order: event.id}
    run:
      shell: sleep 3

  - name: dispatch
    description: Follows an invoice, once the same order is packed.
    trigger: {job: invoice}
    needs: [{job: pack, same: "{order}"}]
    needs_timeout: 10m
    run:
      shell: echo "Dispatching $DUELY_PARAMS"

  - name: sales-digest
    description: Gets paid orders as one list, of ten at most.
    trigger:
      event: order.paid
      batch: {size: 10, wait: 15s}
    run:
      shell: cat "$DUELY_INPUT_FILE"
