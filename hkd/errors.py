"""Errors whose messages are written for users: they name the field, the cause and the way out."""

from collections.abc import Collection
from difflib import get_close_matches


class HkdError(Exception):
    """A failure with a stable `code`. `status` is the HTTP status that the API answers with."""

    status = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Unauthorized(HkdError):
    status = 401


class Forbidden(HkdError):
    status = 403


class NotFound(HkdError):
    status = 404


class Conflict(HkdError):
    status = 409


class TooLarge(HkdError):
    status = 413


class InvalidInput(HkdError):
    status = 422


class TooMany(HkdError):
    status = 429


def listing(names: Collection[str], most: int = 10) -> str:
    """Names for a message: `a, b and 3 more`."""
    shown = ", ".join(list(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggestion(word: str, known: Collection[str]) -> str:
    """A sentence with the near matches of `word`, after a space; empty when there is none."""
    matches = get_close_matches(word.lower(), known, n=3)
    return f" Did you mean {' or '.join(matches)}?" if matches else ""


def no_student(field: str, job_id: str, status: str) -> Conflict:
    return Conflict(
        "job_not_succeeded",
        f"{field}: {job_id} has no student, since its status is {status}. "
        "Name a job that has succeeded.",
    )


def artifact_damaged(name: str) -> HkdError:
    return HkdError(
        "artifact_damaged",
        f"The stored {name} does not match its SHA-256. The operator should restore it from a "
        "backup; otherwise submit the job again.",
    )
