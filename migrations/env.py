"""Alembic's entry point. `oml_pg.db.install` supplies the connection and the transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    dialect_name="postgresql",
    version_table_schema="oml",
    transactional_ddl=False,
)
context.run_migrations()
