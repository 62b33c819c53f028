"""The file in which `texelrt tune` keeps its winners, and the choosing of kernels from it. See docs/tuning.md."""

from __future__ import annotations

import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from texelrt.glsl.errors import InputError
from texelrt.glsl.target import Target

Chooser = Callable[[str, Callable[[], Sequence[Any]], Any], Any]

_FORMAT, _VERSION = "texelrt-tuning", 1
_MOST_BYTES = 2**24


class Setting(NamedTuple):
    """What a set of choices was measured on."""

    device: str
    backend: str
    precision: str

    @classmethod
    def of(cls, device: str, target: Target) -> Setting:
        return cls(device, target.name, "fp16" if target.half else "fp32")


Entries = dict[Setting, dict[str, str]]


def location() -> Path:
    named = os.environ.get("TEXELRT_TUNING_FILE")
    return Path(os.path.expanduser(named)) if named else cache_folder() / "tuning.json"


def cache_folder() -> Path:
    if sys.platform == "win32":
        cache = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        cache = "~/Library/Caches"
    else:
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(cache), "texelrt")


def chooser_of(choices: Mapping[str, str]) -> Chooser:
    """A choice is only ever compared with the candidates, so one from another release or device can do no harm."""

    def choose(problem: str, candidates: Callable[[], Sequence[Any]], default: Any) -> Any:
        if problem not in choices:
            return default
        return next((each for each in candidates() if repr(each) == choices[problem]), default)

    return choose


def stored_chooser(device: str, target: Target) -> Chooser | None:
    """None where nothing has been tuned."""
    path = location()
    try:
        status = path.stat()
    except OSError:
        return None
    choices = _read_or_warn(path, (status.st_ino, status.st_mtime_ns, status.st_size)).get(Setting.of(device, target))
    return chooser_of(choices) if choices else None


def check_writable(path: Path) -> None:
    """So that tuning does not find out at its end."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"the tuning file {path} is not a regular file")
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"the tuning file {path} cannot be written: {error.strerror}") from None


def store(path: Path, setting: Setting, choices: Mapping[str, str | None]) -> None:
    """Merge `choices` into the file; None returns a problem to its default. An unreadable file is kept as .bak."""
    check_writable(path)
    path = path.resolve()
    try:
        entries = _read(path) if path.exists() else {}
    except ValueError:
        entries, backup = {}, path.replace(path.with_name(f"{path.name}.bak"))
        logging.getLogger("texelrt").warning("What was in %s is now in %s.", path, backup)
    merged = {**entries.get(setting, {}), **choices}
    entries[setting] = {problem: choice for problem, choice in sorted(merged.items()) if choice is not None}
    listed = [{**each._asdict(), "choices": chosen} for each, chosen in sorted(entries.items()) if chosen]
    text = json.dumps({"format": _FORMAT, "version": _VERSION, "entries": listed}, indent=2) + "\n"
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@lru_cache(maxsize=8)
def _read_or_warn(path: Path, revision: tuple[int, ...]) -> Entries:
    """Cached, so that a process reads each revision of a file, and warns of it, once."""
    try:
        return _read(path)
    except (OSError, ValueError) as error:
        logging.getLogger("texelrt").warning("The tuning file %s is ignored: %s.", path, error)
        return {}


def _read(path: Path) -> Entries:
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise ValueError("it is not a tuning file")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError("it is not a tuning file")
    if document.get("version") != _VERSION:
        raise ValueError(f"this release reads only version {_VERSION} of the format")
    entries = document.get("entries")
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        raise ValueError("its entries are damaged")
    return {Setting(*[entry[name] for name in Setting._fields]): entry["choices"] for entry in entries}


def _is_entry(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("choices"), dict):
        return False
    return all(isinstance(text, str) for text in (*map(entry.get, Setting._fields), *entry["choices"].values()))
