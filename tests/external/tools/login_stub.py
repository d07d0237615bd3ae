"""A provider's side of one subscription, whose refresh tokens work only once.

The tokens of generation N end in `-N`. Using a refresh token again revokes the whole login, as
real providers do. A test steers this with files in the control folder:

    expired-N   the access token of generation N is refused
    hold        a refresh uses its token up, and then waits to answer until the file is gone
"""

from __future__ import annotations

import base64
import json
import threading
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]
LIFETIME_SECONDS = 8 * 3600
ACCESS, REFRESH = "made-up-access-token", "made-up-refresh-token"


def jwt(signature: str) -> str:
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "pro"}
    claims = {"exp": int(time.time()) + LIFETIME_SECONDS, "https://api.openai.com/auth": account}
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, claims)]
    return ".".join(
        [*(base64.urlsafe_b64encode(it).decode().strip("=") for it in parts), signature]
    )


class Login:
    def __init__(self, control: Path) -> None:
        self.control = control
        self.generation = 1
        self.is_revoked = False
        self.lock = threading.Lock()

    def accepts(self, authorization: str) -> bool:
        _, found, generation = authorization.partition(f"{ACCESS}-")
        is_expired = (self.control / f"expired-{generation}").exists()
        return bool(found) and not is_expired and not self.is_revoked

    def redeem(self, token: str) -> int | None:
        """Return the new generation, or None if the token is refused."""
        with self.lock:
            if token != f"{REFRESH}-{self.generation}" or self.is_revoked:
                self.is_revoked |= token.startswith(REFRESH)
                return None
            self.generation += 1
            return self.generation

    def answer(self, generation: int, as_jwt: bool) -> Json:
        while (self.control / "hold").exists():
            time.sleep(0.02)
        tokens = {"access_token": f"sk-ant-oat01-{ACCESS}-{generation}"}
        if as_jwt:
            tokens = {"access_token": jwt(f"{ACCESS}-{generation}"), "id_token": jwt("made-up-id")}
        return {
            **tokens,
            "refresh_token": f"{REFRESH}-{generation}",
            "expires_in": LIFETIME_SECONDS,
            "token_type": "Bearer",
            "scope": "user:inference user:profile user:mcp_servers",
        }
