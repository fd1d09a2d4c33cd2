"""Keys, projects' limits, turns, pauses, workers, tallies, webhooks and pretrained weights."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    for limit in ("max_running_jobs", "max_queued_jobs", "max_stored_bytes"):
        op.add_column("projects", sa.Column(limit, sa.BigInteger()))
    op.add_column("projects", sa.Column("import_roots", sa.JSON()))
    op.add_column(
        "jobs", sa.Column("pausing", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("jobs", sa.Column("previous_checkpoint", sa.Text()))
    op.add_column("shared_files", sa.Column("sha256", sa.Text()))
    with op.batch_alter_table("folders") as folders:
        folders.alter_column("project", existing_type=sa.Text(), nullable=True)
    op.create_index("ix_folders_project_state", "folders", ["project", "state"])
    _upgrade_tasks()
    _number_epochs()
    _create_tables()


def _number_epochs() -> None:
    """An epoch's metric was identified by its step, so a resumed job could have it twice."""
    names = ("project", "job_id", "seq", "type", "measured")
    events = sa.table("events", *map(sa.column, names), sa.column("data", sa.JSON()))
    job, is_epoch = (events.c.project, events.c.job_id), events.c.measured.like("%/epoch/%")
    epoch = sa.cast(events.c.data["epoch"].as_integer(), sa.Text())
    identity = events.c.data["phase"].as_string() + "/epoch/" + epoch
    place = sa.func.row_number().over(partition_by=[*job, identity], order_by=events.c.seq)
    placed = sa.select(*job, events.c.seq, place.label("place")).where(is_epoch).subquery()
    repeats = sa.select(placed.c.project, placed.c.job_id, placed.c.seq).where(placed.c.place > 1)
    op.execute(events.delete().where(sa.tuple_(*job, events.c.seq).in_(repeats)))
    # In two steps, since one row's new identity may be another's old one.
    op.execute(events.update().where(is_epoch).values(measured=None))
    cleared = events.c.type == "metric", events.c.measured.is_(None)
    op.execute(events.update().where(*cleared).values(measured=identity))


def _upgrade_tasks() -> None:
    for name, default in (("rank", "0"), ("devices", "1")):
        column = sa.Column(name, sa.BigInteger(), nullable=False, server_default=sa.text(default))
        op.add_column("tasks", column)
    op.add_column("tasks", sa.Column("queued_at", _MOMENT))
    op.add_column("tasks", sa.Column("claimed_at", sa.Double()))
    op.execute("UPDATE tasks SET queued_at = created_at WHERE state = 'queued'")
    tasks = sa.table("tasks", sa.column("id"), sa.column("devices"))
    jobs = sa.table("jobs", sa.column("task_id"), sa.column("spec", sa.JSON()))
    devices = jobs.c.spec[("training", "devices")].as_integer()
    op.execute(
        tasks.update().where(tasks.c.id == jobs.c.task_id, devices > 1).values(devices=devices)
    )
    op.drop_index("ix_tasks_claimable", "tasks")
    op.create_index(
        "ix_tasks_claimable",
        "tasks",
        ["lane", "scope", "project", "rank", "id"],
        postgresql_where=sa.text("claimable_at IS NOT NULL"),
        sqlite_where=sa.text("claimable_at IS NOT NULL"),
    )
    op.create_index("ix_tasks_state_project", "tasks", ["state", "project"])
    op.create_index("ix_tasks_project_lane_claimed_at", "tasks", ["project", "lane", "claimed_at"])


def _create_tables() -> None:
    op.create_table(
        "keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("revoked_at", _MOMENT),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_keys_project"),
        sa.PrimaryKeyConstraint("id", name="pk_keys"),
        sa.UniqueConstraint("digest", name="uq_keys_digest"),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("devices", sa.BigInteger(), nullable=False),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.Column("alive_until", sa.Double(), nullable=False),
        sa.Column("started_at", _MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    op.create_table(
        "tallies",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_tallies_project"),
        sa.PrimaryKeyConstraint("project", "kind", "outcome", "code", name="pk_tallies"),
    )
    op.create_table(
        "pretrained",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_pretrained"),
    )
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_webhooks_project"),
        sa.PrimaryKeyConstraint("id", name="pk_webhooks"),
    )
    op.create_index("ix_webhooks_project", "webhooks", ["project"])
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("tries", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.id"], name="fk_deliveries_project"),
        sa.ForeignKeyConstraint(
            ["webhook_id"], ["webhooks.id"], name="fk_deliveries_webhook_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_webhook_id_id", "deliveries", ["webhook_id", "id"])
    op.create_index("ix_deliveries_status_due_at", "deliveries", ["status", "due_at"])
