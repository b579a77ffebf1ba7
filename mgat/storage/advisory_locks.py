"""PostgreSQL advisory locks, and the check that stops a holder that has lost one.

A lock belongs to an open transaction on a connection of its own, because a pooler in transaction
mode keeps only a transaction on one session. The server or the pooler can end that transaction at
any time, which releases the lock without notice to its holder. So every commit of a thread first
verifies the locks that the thread holds.
"""

import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

import sqlalchemy as sa

from mgat.errors import LockLostError

HEARTBEAT_SECONDS = 1.0
_DISABLE_TIMEOUTS = sa.text(
    # pg_settings lists transaction_timeout only from PostgreSQL 17 on.
    "SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN ('transaction_timeout',"
    " 'idle_in_transaction_session_timeout', 'statement_timeout', 'lock_timeout')"
)


class _HeldLock:
    def __init__(self, name: str, connection: sa.Connection) -> None:
        self._name, self._connection = name, connection
        self._mutex = threading.Lock()
        self._loss_cause: str | None = None

    def verify_held(self) -> None:
        """Raise `LockLostError` unless the transaction that acquired the lock is still open."""
        with self._mutex:
            if self._loss_cause is None:
                try:
                    self._connection.exec_driver_sql("SELECT 1")
                    return
                except sa.exc.DBAPIError as error:
                    self._loss_cause = str(error.orig).partition("\n")[0]
        raise LockLostError(
            f"The {self._name} lock was lost with its database connection ({self._loss_cause}),"
            " so nothing further was committed. Try again. If this recurs, check the transaction"
            " timeouts of PostgreSQL and its pooler."
        )

    def send_heartbeats(self, stop: threading.Event) -> None:
        """Query until `stop` is set: a client cannot disable a pooler's or proxy's idle timeout."""
        with suppress(LockLostError):
            while not stop.wait(HEARTBEAT_SECONDS):
                self.verify_held()


_held_locks: ContextVar[tuple[_HeldLock, ...]] = ContextVar("held_locks", default=())


@contextmanager
def hold_advisory_lock(engine: sa.Engine, name: str, *, wait: bool) -> Iterator[bool]:
    """Yield whether the lock was acquired, which it always is with `wait`.

    Raises `LockLostError` on exit if it was lost, since what the body read may be inconsistent.
    """
    with ExitStack() as stack:
        connection = engine.connect()
        stack.callback(_close_connection, connection)
        connection.execute(_DISABLE_TIMEOUTS)
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        key = zlib.crc32(f"mgat {name}".encode())
        if connection.exec_driver_sql(f"SELECT {function}({key})").scalar() is False:
            yield False
            return
        lock, stop = _HeldLock(name, connection), threading.Event()
        heartbeat = threading.Thread(target=lock.send_heartbeats, args=(stop,), daemon=True)
        heartbeat.start()
        stack.callback(heartbeat.join)
        stack.callback(stop.set)
        with _held_locks.set((*_held_locks.get(), lock)):
            yield True
        lock.verify_held()


def verify_held_locks() -> None:
    """Raise `LockLostError` if the calling thread has lost a lock that it acquired."""
    for lock in _held_locks.get():
        lock.verify_held()


def verify_locks_before_commit(connection: sa.Connection) -> None:
    """The listener for an engine's `commit` event."""
    try:
        verify_held_locks()
    except LockLostError:
        # After a failed commit, SQLAlchemy assumes that the transaction has ended. Closing the
        # driver's connection rolls it back, and keeps it from being reused through the pool.
        connection.invalidate()
        raise


def _close_connection(connection: sa.Connection) -> None:
    with suppress(sa.exc.DBAPIError):
        connection.close()
