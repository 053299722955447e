name: notice
queue: notices
run: {handler: notice}
# What the chat service allows, across all workers.
rate: 2000/s
# A notice that has not gone out by then is stale, and ends as `missed`.
expires: 5m
timeout: 1m
retry: {attempts: 3}
