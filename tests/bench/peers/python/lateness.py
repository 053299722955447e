"""The Python worker of `make bench ARGS=peers`. Its handler returns how late it began."""

import time

from duely import App, Context

app = App("bench")


@app.handler()
def lateness(ctx: Context) -> int:
    return round((time.time() - ctx.due.timestamp()) * 1e6)


if __name__ == "__main__":
    app.run()
