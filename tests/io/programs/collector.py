"""An OTLP/HTTP collector that prints each span, as the official package decodes it, as JSON.

Given a certificate and its key, it speaks HTTPS and wants the header `Token: a b`.
"""

import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span


def describe(span: Span) -> dict[str, object]:
    """The span's fields and attributes."""
    assert len(span.trace_id) == 16 and len(span.span_id) == 8
    return {
        "name": span.name,
        "trace": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parent": span.parent_span_id.hex(),
        "start": span.start_time_unix_nano,
        "end": span.end_time_unix_nano,
        **{pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        assert self.path == "/v1/traces"
        assert self.headers["Content-Type"] == "application/x-protobuf"
        assert not sys.argv[1:] or self.headers["Token"] == "a b"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                for span in scope.spans:
                    print(json.dumps(describe(span)), flush=True)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Handler)
    scheme = "http"
    if sys.argv[1:]:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(sys.argv[1], sys.argv[2])
        server.socket, scheme = tls.wrap_socket(server.socket, server_side=True), "https"
    print(f"{scheme}://127.0.0.1:{server.server_port} listening", file=sys.stderr, flush=True)
    server.serve_forever()
