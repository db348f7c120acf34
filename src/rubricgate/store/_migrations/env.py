"""Run by Alembic, inside the transaction of the connection that it is handed."""

from alembic import context

from rubricgate.store._migrations import VERSION_TABLE

if hasattr(context, "config"):  # Not when a tool merely imports every module.
    context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
    context.run_migrations()
