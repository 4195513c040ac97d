"""MkDocs hooks that make a site of pages whose links are written for a git host.

The site adds the README, the other pages at the repository's root, and the examples. A link to any
other file of the repository is checked, and then shown as plain text.
"""

import logging
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
LANGUAGES = {".py": "python", ".rs": "rust"}
#: Code comes first in the pattern, so that nothing inside it is taken for a link.
CODE_OR_LINK = re.compile(
    r"^```.*?^```|`[^`\n]*`|\[(?P<text>[^\[\]]*)\]\((?P<path>[^:#)\s]+)(?P<anchor>#[^)]*)?\)",
    re.MULTILINE | re.DOTALL,
)

LIST_ITEM = re.compile(r"^(?P<marker>- |\d\. ).*\n(?:(?: .*)?\n)*", re.MULTILINE)
#: A search lists these after the pages that a user more likely wants.
BACKGROUND = {"ARCHITECTURE.md", "benchmarks.md", "format-spec.md"}

log = logging.getLogger("mkdocs.hooks")


def site_path(path):
    """Where the site has this file of the repository, if it has it."""
    if path == "README.md":
        return "index.md"
    if path.startswith("examples/") and Path(path).suffix in LANGUAGES:
        return f"{path}.md"
    if path.startswith("docs/") or ("/" not in path and path.endswith(".md")):
        return path.removeprefix("docs/")
    return None


def repository_path(page):
    if page == "index.md":
        return "README.md"
    return page if (ROOT / page).exists() else f"docs/{page}"


def on_files(files, config):
    for page in ROOT.glob("*.md"):
        files.append(File.generated(config, site_path(page.name), abs_src_path=str(page)))
    for example in ROOT.glob("examples/*"):
        if language := LANGUAGES.get(example.suffix):
            name = f"examples/{example.name}"
            content = f"# {name}\n\n```{language}\n{example.read_text()}```\n"
            hidden = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, site_path(name), content=content, inclusion=hidden))


def indent_by_four(item):
    """A git host aligns a list item's later lines with its text. Python-Markdown wants 4 spaces."""
    return item[0].replace("\n ", "\n " + " " * (4 - len(item["marker"])))


def on_page_markdown(markdown, page, **_):
    here = page.file.src_uri
    if here in BACKGROUND:
        page.meta["search"] = {"boost": 0.2}

    def rewrite(found):
        if found["path"] is None:
            # A git host needs a bar escaped in a table's code, where Python-Markdown shows both.
            return found[0] if "\n" in found[0] else found[0].replace(r"\|", "|")
        folder = posixpath.dirname(repository_path(here))
        path = posixpath.normpath(posixpath.join(folder, found["path"]))
        if not (ROOT / path).exists():
            log.warning("%s links to %s, which does not exist", repository_path(here), path)
        if (target := site_path(path)) is None:
            return found["text"]
        link = posixpath.relpath(target, posixpath.dirname(here) or ".")
        return f"[{found['text']}]({link}{found['anchor'] or ''})"

    return LIST_ITEM.sub(indent_by_four, CODE_OR_LINK.sub(rewrite, markdown))
