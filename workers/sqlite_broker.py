"""Kombu's SQLAlchemy transport, made to outlast a full disk.

As it comes, a failed write ends the channel without closing its session. The worker reconnects until the pool has no
connection left, and then dies.
"""

from queue import Empty
from typing import Any

from kombu.transport import sqlalchemy


class Channel(sqlalchemy.Channel):
    def _get(self, queue: Any, timeout: Any = None) -> Any:
        try:
            return super()._get(queue)  # type: ignore[no-untyped-call]
        except sqlalchemy.Transport.connection_errors as error:
            self.session.rollback()
            raise Empty from error  # the message stays for the next poll

    def close(self) -> None:
        try:
            super().close()  # type: ignore[no-untyped-call]
        finally:
            if self._session is not None:
                self._session.close()


def install() -> None:
    """A `sqla+` URL always names Kombu's own transport, so that is changed in place."""
    sqlalchemy.Transport.Channel = Channel
    sqlalchemy.Transport.polling_interval = 0.2  # as an option it would be passed on to SQLAlchemy, which refuses it
