"""The gRPC binding of A2A (§10). It runs in a process of its own, since grpcio and gevent do not mix."""
