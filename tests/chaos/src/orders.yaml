# What each order sets off. `n` is its number.
defaults:
  run: {handler: note}
  lost_after: 4s
  retry: {lost: 100}

jobs:
  - {name: on-event, trigger: {event: ordered, params: {n: event.n}}}
  - {name: on-batch, trigger: {event: ordered, batch: {size: 3, wait: 6s}}}
  - {name: on-record, trigger: {kafka: {topic: $TOPIC}, params: {n: event.n}}}
  - {name: on-success, trigger: {job: on-event}}
  - name: needy
    required_params: [n]
    needs: [{job: on-event, same: "{n}"}, {job: on-record, same: "{n}"}]
    deadline: $DEADLINE
    on_late: {job: on-late}
  - {name: on-late}
