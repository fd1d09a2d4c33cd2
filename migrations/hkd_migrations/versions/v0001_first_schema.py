"""The first schema, with the default project."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "projects",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_projects"),
    )
    op.create_table(
        "folders",
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("task_id", sa.BigInteger()),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_folders_project"),
        sa.PrimaryKeyConstraint("prefix", name="pk_folders"),
    )
    op.create_index("ix_folders_state_task_id", "folders", ["state", "task_id"])
    op.create_table(
        "shared_files",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_shared_files_project"),
        sa.PrimaryKeyConstraint("project", "digest", "key", name="pk_shared_files"),
    )
    op.create_table(
        "tasks",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("claimable_at", sa.Double()),
        sa.Column("fence", sa.BigInteger(), nullable=False),
        sa.Column("crashes", sa.BigInteger(), nullable=False),
        sa.Column("worker", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_tasks_project"),
        sa.PrimaryKeyConstraint("id", name="pk_tasks"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_tasks_claimable",
        "tasks",
        ["lane", "scope", "created_at"],
        postgresql_where=sa.text("claimable_at IS NOT NULL"),
        sqlite_where=sa.text("claimable_at IS NOT NULL"),
    )
    op.create_table(
        "datasets",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("source", sa.Text()),
        sa.Column("upload", sa.Text()),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("images_read", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.Text()),
        sa.Column("summary", sa.JSON()),
        sa.Column("task_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("folder", sa.Text()),
        sa.Column("error", sa.JSON()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_datasets_project"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_datasets_task_id"),
        sa.PrimaryKeyConstraint("project", "id", name="pk_datasets"),
        sa.UniqueConstraint("task_id", name="uq_datasets_task_id"),
    )
    op.create_index("ix_datasets_project_digest", "datasets", ["project", "digest"])
    op.create_index("ix_datasets_project_fingerprint", "datasets", ["project", "fingerprint"])
    op.create_table(
        "dependencies",
        sa.Column("task_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("needs_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["needs_id"], ["tasks.id"], name="fk_dependencies_needs_id"),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_dependencies_project"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_dependencies_task_id"),
        sa.PrimaryKeyConstraint("task_id", "needs_id", name="pk_dependencies"),
    )
    op.create_index("ix_dependencies_needs_id", "dependencies", ["needs_id"])
    op.create_table(
        "jobs",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("dataset_id", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("phase", sa.Text()),
        sa.Column("progress", sa.JSON(), nullable=False),
        sa.Column("attempt", sa.BigInteger(), nullable=False),
        sa.Column("plan", sa.JSON()),
        sa.Column("checkpoint", sa.Text()),
        sa.Column("result", sa.JSON()),
        sa.Column("artifacts", sa.JSON(), nullable=False),
        sa.Column("weights_info", sa.JSON()),
        sa.Column("last_event", sa.BigInteger(), nullable=False),
        sa.Column("progress_event", sa.BigInteger()),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("task_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("folder", sa.Text()),
        sa.Column("error", sa.JSON()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_jobs_project"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_jobs_task_id"),
        sa.PrimaryKeyConstraint("project", "id", name="pk_jobs"),
        sa.UniqueConstraint("project", "idempotency_key", name="uq_jobs_project_idempotency_key"),
        sa.UniqueConstraint("task_id", name="uq_jobs_task_id"),
    )
    op.create_index("ix_jobs_project_dataset_id_id", "jobs", ["project", "dataset_id", "id"])
    op.create_index("ix_jobs_project_status_id", "jobs", ["project", "status", "id"])
    op.create_table(
        "models",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("upload", sa.Text()),
        sa.Column("weights_info", sa.JSON(), nullable=False),
        sa.Column("task_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("folder", sa.Text()),
        sa.Column("error", sa.JSON()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_models_project"),
        sa.ForeignKeyConstraint(["task_id"], ["tasks.id"], name="fk_models_task_id"),
        sa.PrimaryKeyConstraint("project", "id", name="pk_models"),
        sa.UniqueConstraint("task_id", name="uq_models_task_id"),
    )
    op.create_table(
        "events",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("measured", sa.Text()),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["project", "job_id"],
            ["jobs.project", "jobs.id"],
            name="fk_events_project_job_id",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("project", "job_id", "seq", name="pk_events"),
        sa.UniqueConstraint(
            "project", "job_id", "measured", name="uq_events_project_job_id_measured"
        ),
    )
    op.execute("INSERT INTO projects (id, created_at) VALUES ('default', CURRENT_TIMESTAMP)")
