"""A real SMTP server: smtp.py none|starttls|implicit FOLDER.

Over TLS it presents FOLDER/server.crt and demands a login. It defers the first mail for busy@, and knows no nobody@.
Each login and each accepted mail adds a line of JSON to FOLDER/log.
"""

import asyncio
import email
import email.policy
import json
import logging
import ssl
import sys
import warnings
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

MODE, FOLDER = sys.argv[1], Path(sys.argv[2])


def log(**fields: object) -> None:
    with (FOLDER / "log").open("a") as file:
        file.write(json.dumps(fields) + "\n")


def authenticate(_: SMTP, _session: Session, _envelope: Envelope, _mechanism: str, login: LoginPassword) -> AuthResult:
    success = (login.login, login.password) == (b"rowcall", b"hush-mail")
    log(login=success)
    return AuthResult(success=success, handled=False)


class Handler:
    deferred = False

    async def handle_RCPT(self, _: SMTP, _session: Session, envelope: Envelope, address: str, _options: list) -> str:
        if address.startswith("nobody@"):
            return "550 no such user"
        if address.startswith("busy@") and not self.deferred:
            self.deferred = True
            return "451 try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _: SMTP, _session: Session, envelope: Envelope) -> str:
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        log(to=envelope.rcpt_tos, subject=message["subject"], text=message.get_content())
        return "250 OK"


async def main() -> None:
    context, options = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), {}
    if MODE != "none":
        context.load_cert_chain(FOLDER / "server.crt", FOLDER / "server.key")
        # aiosmtpd counts only STARTTLS as TLS.
        options = {"authenticator": authenticate, "auth_required": True, "auth_require_tls": MODE == "starttls"}
    if MODE == "starttls":
        options |= {"tls_context": context, "require_starttls": True}
    handler, loop = Handler(), asyncio.get_running_loop()
    server = await loop.create_server(
        lambda: SMTP(handler, hostname="localhost", **options),
        "127.0.0.1",
        0,
        ssl=context if MODE == "implicit" else None,
    )
    (FOLDER / "log").touch()
    print(f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]} {FOLDER}", flush=True)
    await loop.run_in_executor(None, sys.stdin.read)


warnings.simplefilter("ignore")
logging.disable()
asyncio.run(main())
