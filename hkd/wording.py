"""Words that the command, a job's warnings and its model card have in common."""

from collections.abc import Mapping

from hkd.resources import Result, SplitName

METRIC_NAMES = {"top1": "top-1", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey: class and file names are anyone's text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe_splits(splits: Mapping[SplitName, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in splits.items() if count)


def describe_gain(result: Result) -> str | None:
    """Whether distillation helped; None without a baseline."""
    if (gain := result.gain) is None:
        return None
    if gain.verdict == "helped":
        verdict = "Distillation helped"
    elif gain.verdict == "hurt":
        verdict = "Distillation did not help, and made the student worse"
    elif gain.value > 0:
        verdict = "The gain from distillation is within noise"
    else:
        verdict = "Distillation did not help, though the difference is within noise"
    student, alone = (getattr(score, result.metric) for score in (result.student, result.baseline))
    return (
        f"{verdict}: {METRIC_NAMES[result.metric]} is {student:.1%} against {alone:.1%} for the "
        f"student alone ({100 * gain.value:+.1f} points, {gain.confidence:.0%} interval "
        f"{100 * gain.low:+.1f} to {100 * gain.high:+.1f})."
    )


def describe_epochs(result: Result) -> str | None:
    """None unless the recipe was `paper`."""
    if (paper := result.paper) is None:
        return None
    return (
        f"The last epoch, which is shipped, has a {METRIC_NAMES[result.metric]} of "
        f"{paper.last:.2%}. The best was epoch {paper.best_epoch}, with {paper.best:.2%}; choosing "
        f"it on the {result.split} split flatters that figure."
    )
