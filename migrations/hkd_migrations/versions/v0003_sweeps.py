"""Sweeps, and a job's part in one."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "sweeps",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("folder", sa.Text()),
        sa.Column("error", sa.JSON()),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("places", sa.BigInteger(), nullable=False),
        sa.Column("screening", sa.JSON()),
        sa.Column("footprints", sa.JSON(), nullable=False),
        sa.Column("outputs", sa.JSON(), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("screened_at", _MOMENT),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_sweeps_project"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_sweeps_task_id"),
        sa.PrimaryKeyConstraint("project", "id", name="pk_sweeps"),
        sa.UniqueConstraint("task_id", name="uq_sweeps_task_id"),
        sa.UniqueConstraint("project", "idempotency_key", name="uq_sweeps_project_idempotency_key"),
    )
    op.add_column("jobs", sa.Column("sweep", sa.Text()))
    op.add_column("jobs", sa.Column("curve", sa.JSON()))
    op.add_column("jobs", sa.Column("stopped", sa.Text()))
    op.create_index("ix_jobs_project_sweep", "jobs", ["project", "sweep"])
