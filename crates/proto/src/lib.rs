//! Duely's protobuf messages and gRPC services.
