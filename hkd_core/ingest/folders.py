"""Splits and classes from the folders that the images lie in."""

from collections import Counter, defaultdict
from collections.abc import Collection

from hkd.classes import name_key
from hkd.errors import InvalidInput, listing
from hkd.resources import SplitName
from hkd_core.ingest.classes import MAX_CLASSES, too_many_classes
from hkd_core.ingest.ledger import Ledger, folders_of, shared_depth
from hkd_core.ingest.notes import Notes, printable
from hkd_core.ingest.split_names import split_mentioned, split_named

Folder = tuple[str, ...]
# A folder's split, and its path without the wrapper and the split folder.
Places = dict[Folder, tuple[SplitName, Folder]]

_OUTSIDE_SPLITS = "Images outside the split folders were left out"
_OUTSIDE_CLASSES = (
    "Images in no class folder were left out (put them in a folder named unlabelled to use them)"
)


def label_by_folder(ledger: Ledger, notes: Notes) -> None:
    """Place each image that is not yet in a split."""
    query = "SELECT DISTINCT folder FROM images WHERE split IS NULL LIMIT ?"
    folders = {_parts(name) for (name,) in ledger.execute(query, (3 * MAX_CLASSES + 1,))}
    if len(folders) > 3 * MAX_CLASSES:
        raise too_many_classes()
    if not folders:
        return
    places, outside = _place(folders, notes)
    labels = _labels(places, notes)

    ledger.execute("CREATE TABLE folders (folder TEXT PRIMARY KEY, split, label, fault)")
    for folder in folders:
        split = places[folder][0] if folder in places else None
        fault = _OUTSIDE_SPLITS if folder in outside else _OUTSIDE_CLASSES
        kept = folder in labels or split == "unlabelled"
        row = (split, labels.get(folder), None) if kept else (None, None, fault)
        ledger.execute("INSERT INTO folders VALUES (?, ?, ?, ?)", ("/".join(folder), *row))
    ledger.execute(
        "UPDATE images SET (split, label) = "
        "(SELECT split, label FROM folders WHERE folders.folder = images.folder) "
        "WHERE split IS NULL"
    )
    for fault, path in ledger.execute(
        "SELECT fault, path FROM images JOIN folders USING (folder) WHERE images.split IS NULL"
    ):
        notes.add(fault, path)


def place_unlabelled(ledger: Ledger, notes: Notes) -> None:
    """Use the unlabelled folders, where the classes do not come from folders."""
    wrapper = shared_depth(ledger)
    ledger.execute("CREATE TABLE pools (folder TEXT PRIMARY KEY)")
    for folder in folders_of(ledger, "split IS NULL"):
        if _is_pool(_parts(folder)[wrapper:], notes):
            ledger.execute("INSERT INTO pools VALUES (?)", (folder,))
    ledger.execute("UPDATE images SET split = 'unlabelled' WHERE split IS NULL AND folder IN pools")


def _is_pool(path: Folder, notes: Notes) -> bool:
    """Whether it holds unlabelled images to train on, which `test/unlabelled` does not."""
    for name in path:
        if split_named(name) in ("val", "test"):
            return False
        if split_mentioned(name) == "unlabelled":
            if not split_named(name):
                topic = (
                    "Folders were read as unlabelled for their name (rename one that is a class)"
                )
                notes.add(topic, "/".join(path))
            return True
    return False


def _parts(name: str) -> Folder:
    return tuple(name.split("/")) if name else ()


def _place(folders: set[Folder], notes: Notes) -> tuple[Places, set[Folder]]:
    """The folders' places, and the folders that lie outside the split folders."""
    wrapper = _wrapper(folders)
    inner = {folder: folder[wrapper:] for folder in folders if len(folder) > wrapper}
    places: Places = {}
    for folder, path in list(inner.items()):
        if "unlabelled" in map(split_mentioned, path):
            del inner[folder]
            if _is_pool(path, notes):
                places[folder] = ("unlabelled", ())

    split_folders = _split_folders(set(inner.values()))
    roles = Counter((folder[:-1], split) for folder, split in split_folders.items())
    for folder, split in split_folders.items():
        if roles[folder[:-1], split] > 1:
            notes.add("Several folders were read as one split", f"{'/'.join(folder)} ({split})")
    has_train = "train" in split_folders.values()
    outside, doubtful = set(), set()
    for folder, path in inner.items():
        depth = next((n for n in range(len(path)) if path[: n + 1] in split_folders), None)
        if depth is not None:
            places[folder] = (split_folders[path[: depth + 1]], path[:depth] + path[depth + 1 :])
        elif has_train:
            outside.add(folder)
        else:
            places[folder] = ("train", path)
            doubtful |= {"/".join(path[: n + 1]) for n in range(len(path)) if split_named(path[n])}
    for name in doubtful:
        notes.add("Folders named like a split were read as classes, or as groups of them", name)
    return places, outside


def _wrapper(folders: set[Folder]) -> int:
    """How many folders lie around everything, stray images in them aside."""
    parents = [folder[:-1] for folder in folders - _ancestors(folders)]
    levels = zip(*parents, strict=False)
    depth = min(map(len, parents))
    return next((n for n, names in enumerate(levels) if len(set(names)) > 1), depth)


def _ancestors(folders: Collection[Folder]) -> set[Folder]:
    return {folder[:n] for folder in folders for n in range(len(folder))}


def _split_folders(paths: set[Folder]) -> dict[Folder, SplitName]:
    """The folders that are splits, and not classes with such a name: a train, a valid ticket."""
    children: dict[Folder, set[str]] = defaultdict(set)
    leaves: dict[Folder, set[str]] = defaultdict(set)
    for path in paths:
        for n, name in enumerate(path):
            children[path[:n]].add(name)
            leaves[path[:n]].add(name_key(path[-1]))

    found: dict[Folder, SplitName] = {}
    for parent in sorted(children, key=len):
        if not any(parent[:n] in found for n in range(len(parent) + 1)):
            found |= _splits_among([(*parent, name) for name in children[parent]], leaves)
    if set(found.values()) == {"train"}:
        # With no other split, `train` may be a class, or one group of classes beside another.
        inside = set().union(*(leaves.get(folder, {name_key(folder[-1])}) for folder in found))
        beside = {(*f[:-1], name) for f in found for name in children[f[:-1]]} - found.keys()
        is_group = any(len(leaves.get(folder, ())) > 1 for folder in beside)
        if 2 * len(inside) <= len(leaves[()]) and (len(inside) == 1 or is_group):
            return {}
    return found


def _splits_among(
    siblings: list[Folder], leaves: dict[Folder, set[str]]
) -> dict[Folder, SplitName]:
    """`leaves` has the names of the class folders below each folder that has any."""
    # `pets_train` and `pets_test` are splits if they hold the same classes.
    mentioned = {f: split for f in siblings if f in leaves and (split := split_mentioned(f[-1]))}
    trained = set().union(*(leaves[f] for f, split in mentioned.items() if split == "train"))
    held = {f: split for f, split in mentioned.items() if split != "train" and leaves[f] & trained}
    splits = {f: split for f in siblings if (split := split_named(f[-1]))}
    if held:
        splits |= held | {f: split for f, split in mentioned.items() if split == "train"}

    vals = [folder for folder, split in splits.items() if split == "val"]
    if len(vals) > 1 and "test" not in splits.values():
        # `training`, `validation` and `evaluation`.
        splits |= {folder: "test" for folder in vals if "eval" in name_key(folder[-1])}

    trains = [folder for folder, split in splits.items() if split == "train"]
    if trains and (len(splits) == len(siblings) or any(folder in leaves for folder in trains)):
        return splits
    # Without a train folder, `test` is a split if it repeats the classes that lie beside it.
    rest = [folder for folder in siblings if folder not in splits or folder not in leaves]
    beside = set().union(*(leaves.get(folder, {name_key(folder[-1])}) for folder in rest))
    if splits and not rest:
        raise InvalidInput(
            "no_training_images",
            f"dataset: it has only {listing(sorted(printable(f[-1]) for f in splits))}. "
            "Add a train folder, or rename one of these.",
        )
    return {f: split for f, split in splits.items() if leaves.get(f, set()) & beside}


def _labels(places: Places, notes: Notes) -> dict[Folder, str]:
    """A class is named after its folder, with as many parents as tell it from the others."""
    paths = {folder: path for folder, (_, path) in places.items() if path}
    train = {path for folder, path in paths.items() if places[folder][0] == "train"}
    if len(train) > 1 and len(ends := {path[-1] for path in train}) == 1:
        # `cat/images` and `dog/images`.
        paths = {f: path[:-1] if path[-1] in ends else path for f, path in paths.items()}
        paths = {folder: path for folder, path in paths.items() if path}
    paths = _agreed_level(paths, places, notes)

    namesakes: dict[tuple[str, SplitName], set[Folder]] = defaultdict(set)
    for folder, path in paths.items():
        namesakes[name_key(path[-1]), places[folder][0]].add(tuple(map(name_key, path)))
    depths: dict[str, int] = defaultdict(lambda: 1)
    for (leaf, _), alike in namesakes.items():
        while len({path[-depths[leaf] :] for path in alike}) < len(alike):
            depths[leaf] += 1

    labels = {f: "/".join(path[-depths[name_key(path[-1])] :]) for f, path in paths.items()}
    for label in {label for label in labels.values() if "/" in label}:
        notes.add(
            "Folders of one name under different parents were read as different classes "
            "(merge the folders if they are one class)",
            label,
        )
    above = {p[: -depths[name_key(p[-1])]] for f, p in paths.items() if places[f][0] == "train"}
    for parent in above - {()} if len(above) > 1 else ():
        notes.add(
            "The innermost folders were read as the classes, and not these above them "
            "(if these are the classes, move the images up into them, or add a labels file)",
            "/".join(parent),
        )
    for folder in labels.keys() & _ancestors(labels):
        notes.add(
            "Folders that hold both images and subfolders were read as one class, "
            "and each subfolder as another",
            "/".join(folder),
        )
    return labels


def _agreed_level(
    paths: dict[Folder, Folder], places: Places, notes: Notes
) -> dict[Folder, Folder]:
    """`train/cat/day1` and `test/cat/day2` are both `cat`: the splits agree on nothing deeper."""
    for up in range(max(map(len, paths.values()), default=0)):
        cut = {folder: path[: max(1, len(path) - up)] for folder, path in paths.items()}
        trained = {name_key(path[-1]) for f, path in cut.items() if places[f][0] == "train"}
        held = {name_key(path[-1]) for f, path in cut.items() if places[f][0] != "train"}
        if len(trained) > 1 and trained & held:
            for path in {path for folder, path in cut.items() if path != paths[folder]}:
                notes.add(
                    "Folders whose subfolders differ from split to split were read as the classes",
                    "/".join(path),
                )
            return cut
    return paths
