"""Finds the files in folders, whose names tell the class and the split of each."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from nnframe.errors import NNFrameError, warn
from nnframe.text import count, some

log = logging.getLogger("nnframe")

TRAIN = {"train", "training"}
VALIDATION = {"val", "valid", "validation", "dev", "eval"}
TEST = {"test", "testing"}
SPLITS = TRAIN, VALIDATION, TEST
CLUTTER = {"__macosx", "@eadir", "desktop.ini", "thumbs.db"}


def split_folders(path: Path, test_path: Path | None) -> tuple[list[Path], Path | None]:
    """The folders to learn from, and the one to test on. Each has a sub-folder for each class."""
    folders = contents(path)[0]
    named = [[f for f in folders if _split_words(f) is words] for words in SPLITS]
    # A class may be called train too, but it has no such neighbours.
    if not named[0] or not (len(folders) == 1 or named[1] or named[2]):
        return [path], test_path
    train, validation, test = ([f for f in each if contents(f)[0]] for each in named)
    if not train:  # Among other folders, `train` and `test tube` are classes.
        if {*folders} - {folder for each in named for folder in each}:
            return [path], test_path
        train = named[0]  # It will be refused for its lack of classes.
    held = test_path or next(iter(test + validation), None)
    learned = [f for f in train + validation if not held or f.resolve() != held.resolve()]
    used = [folder.resolve() for folder in [*learned, held] if folder]
    if unused := [str(folder) for folder in folders if folder.resolve() not in used]:
        warn(f"Left out {some(unused)}: only one folder with classes in it gives the test photos.")
    tested = f" The test photos are those in {held}." if held else ""
    log.info(f"The training and validation photos are from {some([*map(str, learned)])}.{tested}")
    return learned, held


def labelled_files(folder: Path) -> dict[Path, str]:
    """Each file's class is the name of the sub-folder that it lies in, at any depth."""
    classes, loose = contents(folder)
    if not classes:
        raise NNFrameError(f"{folder} has no sub-folders. Put each class's photos into its own.")
    if loose:
        names = some([file.name for file in loose])
        warn(f"Left out {count(len(loose), 'file')} of {folder} in no class's folder: {names}.")
    for each in classes:
        if _split_words(each) is TRAIN and len(contents(each)[0]) > 1:
            warn(
                f"{each} is taken as one class, though it has sub-folders. If those are the "
                "classes, give it as the path, and the test photos as dataset.test_path."
            )
    above = (folder.resolve(),)
    files = {file: as_label(each.name) for each in classes for file in files_under(each, above)}
    filled = set(files.values())
    if empty := [str(each) for each in classes if as_label(each.name) not in filled]:
        warn(f"Left out {count(len(empty), 'empty folder')}: {some(empty)}.")
    return files


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The sub-folders and the files, by name, without what is hidden or a file manager's own."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise NNFrameError(f"{folder}: {error.strerror}. Name a folder of photos.") from None
    paths = [folder / name for name in names if name[0] != "." and name.lower() not in CLUTTER]
    return [path for path in paths if path.is_dir()], [path for path in paths if not path.is_dir()]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files at any depth. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) not in above:
        folders, files = contents(folder)
        yield from files
        for each in folders:
            yield from files_under(each, (*above, real))


def as_text(path: Path | str) -> str:
    """A file's name need not be valid Unicode, but a CSV file and a label must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


def as_label(name: str) -> str:
    """macOS may spell an accented letter as two characters, where other systems have one."""
    return unicodedata.normalize("NFC", as_text(name))


def _split_words(folder: Path) -> set[str] | None:
    """The first of `SPLITS` that it is named after, as `seg-test`, `TrainData` and `valset` are."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", folder.name)
    own = {word.lower().removesuffix("set") for word in words}
    return next((each for each in SPLITS if each & own), None)
