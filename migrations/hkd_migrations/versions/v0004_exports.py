"""Exports, which add files to a finished job."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "exports",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("folder", sa.Text()),
        sa.Column("error", sa.JSON()),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_exports_project"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_exports_task_id"),
        sa.PrimaryKeyConstraint("project", "id", name="pk_exports"),
        sa.UniqueConstraint("task_id", name="uq_exports_task_id"),
    )
    op.create_index("ix_exports_project_job_id_id", "exports", ["project", "job_id", "id"])
