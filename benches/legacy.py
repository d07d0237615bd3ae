"""A client of an agent's legacy API, on one open connection."""

import http.client
import json
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

from ac_agent import AcAgent
from harness import BenchError


class LegacyClient:
    def __init__(self, agent: AcAgent) -> None:
        code = json.loads(agent.locally("pair", "--json"))["code"]
        url = json.loads(agent.locally("status"))["listener"]["url"]
        # Nothing else listens in the benchmark's network namespace.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._connection = http.client.HTTPSConnection(urlsplit(url).netloc, context=tls)
        self._headers: dict[str, str] = {}

        _, health = self.call("GET /v1/health")
        _, paired = self.call("POST /v1/pair", {"code": code})
        self._headers = {"Authorization": f"Bearer {paired['token']}"}
        self.call("PUT /v1/grants", {"revision": 1, "grants": {"bench": health["capabilities"]}})
        self._headers |= {"X-AC-Plugin": "bench", "X-AC-Grants-Revision": "1"}

    def call(self, request: str, body: object = None) -> tuple[float, Any]:
        """Seconds until the whole answer has arrived, and the answer."""
        method, path = request.split()
        sent = None if body is None else json.dumps(body).encode()
        start = time.perf_counter()
        self._connection.request(method, path, sent, self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        seconds = time.perf_counter() - start
        if response.status != 200:
            raise BenchError(f"{request} answered {response.status}: {answer[:300]!r}")
        return seconds, json.loads(answer)
