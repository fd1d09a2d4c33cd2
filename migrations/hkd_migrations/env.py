"""Runs migrations on the connection that `hkd_store.setup.migrate` has opened and locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
