"""One class list for all splits."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from hkd.classes import name_key
from hkd.errors import InvalidInput, listing
from hkd_core.ingest.ledger import Ledger, leave_out, note_images
from hkd_core.ingest.notes import Notes, printable

MAX_CLASSES = 100_000
TINY_CLASS = 5

_LONGEST_NAME = 200
_SPACES = re.compile(r"(?:[^\S\r\n]|[\u200b\ufeff])+")
# Images of each class in each split.
_Census = dict[str, Counter[str]]


def tidy(text: str) -> str:
    """Without the differences that nobody can see: kinds of space, and macOS's split accents."""
    return _SPACES.sub(" ", unicodedata.normalize("NFC", text)).strip()


def fold(text: str) -> str:
    """For paths and groups. Classes are compared by `name_key`."""
    return tidy(text).casefold()


def too_many_classes() -> InvalidInput:
    return InvalidInput(
        "too_many_classes",
        f"dataset: it has over {MAX_CLASSES:,} classes. Check that its folders or its label "
        "column name classes, and not single images.",
    )


def settle_classes(
    ledger: Ledger, declared: Sequence[str], notes: Notes, *, typed: bool
) -> list[str]:
    """The classes in output order: those `declared`, then the others sorted.

    Labels that were `typed` row by row are one class however they are spelt.
    """
    _settle_unlabelled(ledger, notes)
    if not declared:
        _merge_spellings(ledger, typed, notes)
    census = _census(ledger)
    trained = {label for label, counts in census.items() if counts["train"]}
    if len(trained) < 2:
        raise _too_few(trained)
    for split in ("val", "test"):
        _check_held_out(ledger, split, census, trained, notes)

    census = _census(ledger)
    classes = [*declared, *sorted(census.keys() - set(declared))]
    for name in classes:
        if not 0 < len(name) <= _LONGEST_NAME or re.search(r"[\x00-\x1f]", name):
            raise InvalidInput(
                "bad_class_name",
                f"dataset: the class '{printable(name)}' needs a name of 1 to {_LONGEST_NAME} "
                "characters, none of them a control character. Rename it.",
            )
        count = census[name]["train"]
        if count == 0:
            notes.add("Classes with no training image cannot be learnt", name)
        elif count < TINY_CLASS:
            notes.add(f"Classes with fewer than {TINY_CLASS} training images", f"{name} ({count})")
    # Beside one other class, it is the negative one.
    if typed and len(census) > 2 and "-1" in map(name_key, census):
        notes.add(
            "A label that often marks unlabelled images was read as a class "
            "(leave those cells empty if it does)",
            "-1",
        )
    return classes


def note_unscored(ledger: Ledger, notes: Notes) -> None:
    census = _census(ledger)
    for split in ("val", "test"):
        if any(counts[split] for counts in census.values()):
            for name, counts in census.items():
                if counts["train"] and not counts[split]:
                    topic = f"Classes with no image in {split} count for nothing in its scores"
                    notes.add(f"{topic} (add images or groups of them)", name)


def _settle_unlabelled(ledger: Ledger, notes: Notes) -> None:
    """Afterwards, an image has a label exactly if it is in train, val or test."""
    blank = "(label IS NULL OR lower(label) IN ('unlabelled', 'unlabeled'))"
    topic = "Images of val or test without a label were left out"
    leave_out(ledger, f"split IN ('val', 'test') AND {blank}", notes, topic)
    topic = "Images with an empty label are used as unlabelled"
    note_images(ledger, "split = 'train' AND label IS NULL", notes, topic)
    ledger.execute(
        "UPDATE images SET split = 'unlabelled', label = NULL "
        f"WHERE split = 'unlabelled' OR (split = 'train' AND {blank})"
    )


def _census(ledger: Ledger) -> _Census:
    census: _Census = defaultdict(Counter)
    for label, split, count in ledger.execute(
        "SELECT label, split, count(*) FROM images "
        "WHERE label NOT NULL AND split NOT NULL GROUP BY label, split"
    ):
        census[label][split] = count
        if len(census) > MAX_CLASSES:
            raise too_many_classes()
    return census


def _merge_spellings(ledger: Ledger, typed: bool, notes: Notes) -> None:
    census = _census(ledger)
    spellings: dict[str, _Census] = defaultdict(lambda: defaultdict(Counter))
    for label, counts in census.items():
        spellings[name_key(tidy(label))][tidy(label)] += counts
    chosen = {}
    for key, alike in spellings.items():
        splits = [split for counts in alike.values() for split in counts]
        side_by_side = len(splits) > len(set(splits))
        # In a set of letters, `a` and `A` are two classes however they were written down.
        if side_by_side and (not typed or (len(key) == 1 and key.isalpha())):
            notes.add("Classes that are spelt almost alike were kept apart", " / ".join(alike))
            continue
        chosen[key] = max(alike, key=lambda name: (alike[name]["train"], name))
        if len(alike) > 1:
            notes.add("Names that are spelt almost alike are one class", " / ".join(alike))
    names = {label: chosen.get(name_key(tidy(label)), tidy(label)) for label in census}
    if any(label != name for label, name in names.items()):
        ledger.create_function("respell", 1, names.get)
        ledger.execute("UPDATE images SET label = respell(label)")


def _check_held_out(
    ledger: Ledger, split: str, census: _Census, trained: set[str], notes: Notes
) -> None:
    held = sorted(label for label, counts in census.items() if counts[split])
    if not held or trained.intersection(held):
        return
    if len(held) > 1:
        raise InvalidInput(
            "classes_differ",
            f"dataset: {split} has the classes {_listing(held)}, and none is among train's "
            f"({_listing(sorted(trained))}). Give each class one name in all splits.",
        )
    # `test/unknown/`: the way to hand unlabelled images to a loader that wants class folders.
    topic = f"The {split} split was left out, as its one class is not in train"
    leave_out(ledger, f"split = '{split}'", notes, topic)


def _too_few(trained: set[str]) -> InvalidInput:
    way_out = (
        "Put each class's images in a folder of its own, or add a labels file with the "
        "columns `file` and `label`."
    )
    if not trained:
        return InvalidInput("no_labels", f"dataset: no training image has a class. {way_out}")
    return InvalidInput(
        "one_class",
        f"dataset: its training images are all of one class, {_listing(sorted(trained))}, and "
        f"classification needs at least two. {way_out}",
    )


def _listing(names: list[str]) -> str:
    return listing([printable(name) for name in names])
