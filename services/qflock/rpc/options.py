"""What both ends of a connection must agree on."""

MAX_WEIGHTS_BYTES = 1 << 30
MAX_REQUEST_BYTES = 1 << 20  # to any service but replay
READY = "qflock.ready"  # The health service's name for "able to work". The empty name means "alive".

# A frozen or unreachable peer is dropped within seven seconds. gRPC answers pings outside Python, so a busy one is not.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
]


def bearer(token: str) -> tuple[str, str]:
    return "authorization", f"Bearer {token}"
