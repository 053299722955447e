# Try: duely run release --key v2, then duely approvals, duely approve RUN,
# duely signal --job release --key v2 healthy --data '{"errors": 0}', and duely show RUN
name: release
description: A pipeline that waits for a person, for a while, and for news from outside.
steps:
  - name: build
    run:
      shell: echo '"build-41"' > "$DUELY_RESULT_FILE"
  - name: sign-off
    after: [build]
    approval: {description: "May the build go to the canary?"}
    timeout: 1d
  - name: canary
    after: [build, sign-off]
    lock: production
    run:
      shell: echo "Deploying $(cat "$DUELY_INPUT_FILE")"
  - name: warm-up
    after: [canary]
    sleep: 2s
  - name: canary-health
    after: [warm-up]
    wait_for: healthy
    timeout: 1h
  - name: roll-out
    after: [build, canary-health]
    lock: production
    run:
      shell: tee "$DUELY_RESULT_FILE" < "$DUELY_INPUT_FILE"
