"""Users' classes by name: `my_layers.py:Gain` and `package.module:Gain`."""

import importlib
import inspect
import sys
import traceback
import zlib
from pathlib import Path
from types import ModuleType

from nnframe.component.fields import BUILTINS
from nnframe.errors import NNFrameError, suggest

FILE_PREFIX = "nnframe_user_"


def type_name(cls: type) -> str:
    """What `type:` holds for this class."""
    if BUILTINS.get(cls.__name__) is cls:
        return cls.__name__
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if file and cls.__module__.startswith(FILE_PREFIX):
        return f"{file}:{cls.__name__}"
    return f"{cls.__module__}:{cls.__name__}"


def import_class(source: Path | str, name: str) -> type:
    """Runs the file or imports the module, once, and returns its class."""
    if isinstance(source, Path) and not source.is_file():
        raise NNFrameError(f"there is no file {source}. Check the path.")
    try:
        module = _run(source) if isinstance(source, Path) else importlib.import_module(source)
    except Exception as error:
        raise NNFrameError(f"importing {source} failed: {explain(error)}") from error
    if not hasattr(module, name):
        classes = [key for key, _ in inspect.getmembers(module, inspect.isclass)]
        raise NNFrameError(f"{source} has no class {name!r}. {suggest(name, classes)}")
    return getattr(module, name)


def _run(path: Path) -> ModuleType:
    path = path.resolve()
    name = f"{FILE_PREFIX}{zlib.crc32(bytes(path) + path.read_bytes()):x}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))  # As for a script, so that it can import its siblings.
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]


def in_users_code(error: BaseException) -> str:
    """The file and line of the last frame that is neither nnframe's nor a library's, or ""."""
    libraries = (str(Path(__file__).parents[1]), sys.prefix, sys.base_prefix, "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else ""


def explain(error: BaseException) -> str:
    """An exception in a user's code as one line, with its place."""
    place = in_users_code(error)
    return f"{type(error).__name__}: {error}" + (f" ({place})" if place else "")
