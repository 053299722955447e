name: expire-order
description: Cancels an order that was not paid in time.
required_params: [order]
run:
  shell: echo "expired $DUELY_PARAMS" | tee -a expired-orders.txt
retry: {attempts: 5}
