"""The page that lets people try a bundle. Its sources are separate modules, and it is exported as one file."""

from __future__ import annotations

import re
from importlib import resources

# Each comes after those that it imports, since they share one scope in the page.
_SCRIPTS = "dom tensors saving values pictures classes outputs photos inputs sizes bench loading main"
_MODULE_SYNTAX = re.compile(r'^(import \{[^}]*\} from "\./\w+\.js";\n|export )', re.MULTILINE)


def index_html() -> bytes:
    """The same for every model: what it shows comes from model.json."""

    def read(name: str) -> str:
        return (resources.files(__name__) / name).read_text(encoding="utf-8")

    scripts = "\n".join(_MODULE_SYNTAX.sub("", read(f"{name}.js")) for name in _SCRIPTS.split()).replace(
        '"../texelrt.js"', '"./texelrt.js"'
    )
    return read("index.html").replace("/* styles */\n", read("style.css")).replace("/* scripts */\n", scripts).encode()
