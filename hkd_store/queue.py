"""Messages that wake workers. The work itself is in the database, so losing one is cheap."""

from collections.abc import Callable
from threading import Event

import structlog

from hkd_store.settings import Settings

WAKE = "hkd.wake"
POLL_SECONDS = 0.25

log = structlog.get_logger()


class InProcessQueue:
    """For an API and a worker in one process."""

    def __init__(self) -> None:
        self._woken = Event()

    def wake(self) -> None:
        self._woken.set()

    def answers(self) -> bool:
        return True

    def listen(self, on_wake: Callable[[], None], name: str) -> None:
        while self._woken.wait():
            self._woken.clear()
            on_wake()


class CeleryQueue:
    def __init__(self, settings: Settings) -> None:
        # Here, so that a command with an embedded service starts without it.
        from celery import Celery

        self._app = Celery("hkd", set_as_current=False, fixups=[])
        options: dict[str, float]
        if settings.broker_url:
            url = settings.broker_url
            options = {"socket_timeout": 3, "socket_connect_timeout": 3, "max_retries": 0}
        else:
            from kombu.transport.sqlalchemy import Transport as SqlTransport

            url, options = f"sqla+sqlite:///{settings.home / 'broker.sqlite'}", {}
            # This transport hands its options to SQLAlchemy, which refuses this one.
            SqlTransport.polling_interval = POLL_SECONDS
        self._app.conf.update(
            broker_url=url,
            broker_transport_options=options,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            task_default_queue="hkd",
            task_ignore_result=True,
            task_publish_retry=False,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
        )

    def declare(self) -> None:
        """Create the file broker's tables, which two first users would race to do."""
        with self._app.connection_for_write() as connection:
            self._app.amqp.queues["hkd"](connection.default_channel).declare()

    def wake(self) -> None:
        try:
            self._app.send_task(WAKE, expires=60, ignore_result=True)
        except Exception as error:  # Each transport raises its own driver's errors.
            log.warning("broker unreachable; workers will find the task by polling", error=error)

    def answers(self) -> bool:
        try:
            with self._app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception:  # Each transport raises its own driver's errors.
            return False
        return True

    def listen(self, on_wake: Callable[[], None], name: str) -> None:
        """Run a Celery worker in this thread, for as long as the process lives."""

        def wake() -> None:
            on_wake()

        self._app.task(wake, name=WAKE, shared=False)
        # Celery finds tasks through the current app of the thread that runs them.
        self._app.set_current()
        self._app.WorkController(
            hostname=name,
            pool="solo",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
