"""gRPC on a plain socket, for the calls whose delay counts: a worker's stream, and `Client`'s.

`grpcio` passes each message through several threads of its own, and the `h2` package is as slow.
Either adds 0.3 ms to a call. A connection that carries one call at a time needs little of HTTP/2,
and the thread that has a message can write it. All other calls go through `grpcio`.
"""
