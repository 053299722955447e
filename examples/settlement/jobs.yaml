jobs:
  - name: settle
    required_params: [account]
    lock: "account/{account}"
    lock_timeout: 10m
    run:
      # It reads, waits and writes, so two at once would lose a payment.
      shell: |
        account=$(printf %s "$DUELY_PARAMS" | jq '.account | tonumber') || exit 65
        note() { echo "$1 $account $DUELY_WORKER $DUELY_FENCING_TOKEN" >> settled; }
        note start
        balance=$(cat "account-$account.balance" 2>/dev/null || echo 0)
        sleep 0.02
        echo $((balance + 1)) > "account-$account.balance"
        note end
