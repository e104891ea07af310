"""MkDocs hooks, so that the same pages read well in a clone and on the site."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+")
COPIES = "files"  # the site's folder for files from outside docs/
HOW_TO = "How to"  # the section that takes pages which mkdocs.yml does not list


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """List every page in the navigation, and add a page for each file outside docs/ that one links to."""
    pages = list(files.documentation_pages())
    listed = set(_pages_in(config.nav))
    section = next(entry[HOW_TO] for entry in config.nav if HOW_TO in entry)
    section.extend(page.src_uri for page in pages if page.src_uri not in listed)

    linked = {_outside(link, page) for page in pages for link in UPWARD_LINK.findall(page.content_string)}
    for name in sorted(name for name in linked if name is not None):
        copy = File.generated(config, _copy_of(name), content=_listing(name), inclusion=InclusionLevel.NOT_IN_NAV)
        files.append(copy)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point each link that leaves docs/ at the site's copy of that file."""

    def redirected(link: re.Match[str]) -> str:
        name = _outside(link[0], page.file)
        if name is None:
            return link[0]
        return posixpath.relpath(_copy_of(name), posixpath.dirname(page.file.src_uri) or ".")

    return UPWARD_LINK.sub(redirected, markdown)


def _pages_in(entry: str | list | dict) -> list[str]:
    if isinstance(entry, str):
        return [entry]
    children = entry.values() if isinstance(entry, dict) else entry
    return [page for child in children for page in _pages_in(child)]


def _outside(link: str, page: File) -> str | None:
    """The project's file outside docs/ that a link leads to. A broken link is left for MkDocs to report."""
    name = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page.src_uri), link))
    if name.startswith(("docs/", "../")) or not (ROOT / name).exists():
        return None
    return name


def _copy_of(name: str) -> str:
    return f"{COPIES}/{name}.md"


def _listing(name: str) -> str:
    """A page that shows a file's text, or the names in a folder."""
    path = ROOT / name
    if path.is_dir():
        return f"# {name}/\n\n" + "".join(f"- `{entry.name}`\n" for entry in sorted(path.glob("[!._]*")))
    fence = "`" * 6  # longer than any that the file itself holds
    return f"# {name}\n\n{fence}{path.suffix.lstrip('.')}\n{path.read_text('utf-8').rstrip()}\n{fence}\n"
