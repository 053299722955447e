jobs:
  - name: transcode
    required_params: [line, video]
    # Each business line has its own encoders, and so its own limit.
    limit: "encoder/{line}"
    timeout: 10m
    retry: {attempts: 3}
    run:
      # The pause stands in for the encoder.
      shell: |
        video=$(printf %s "$DUELY_PARAMS" | jq -r '"\(.line) \(.video)"')
        echo "start $video" >> encoded
        sleep 0.3
        echo "end $video" >> encoded
