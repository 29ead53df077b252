"""What a session needs to know of a folder of ``torch.compile``'s graphs."""

import tomllib
from pathlib import Path

from compiler.base.errors import InputError
from compiler.pt2.archive import Archive
from compiler.pt2.graph_folder import MANIFEST, GraphFolder, is_graph_folder, read_graph_folder
from compiler.pt2.joined_archive import JoinedArchive, require_a_graph
from compiler.settings.file import settings_from
from compiler.settings.options import OPTIONS, Settings

NAMING_FILES = ("imports", "inputs", "calibration", "metrics", "reference")
"""trtviz saves none of these, and a stranger's folder must not make it run or read anything."""


def default_settings(model: Path) -> Settings:
    """For a folder of graphs, those that they were compiled with."""
    if not is_graph_folder(model):
        return Settings()
    text = read_graph_folder(model).settings
    try:
        saved = settings_from(tomllib.loads(text))
    except (InputError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {model / MANIFEST}: {error}") from error
    return saved.replace(**{name: OPTIONS[name].default for name in NAMING_FILES})


def folder_of(archive: Archive) -> GraphFolder | None:
    return archive.folder if isinstance(archive, JoinedArchive) else None


def files_of(model: Path) -> list[Path]:
    """All the files that reading a model may mean."""
    if not is_graph_folder(model):
        return [model]
    return [model / name for name in (MANIFEST, *read_graph_folder(model).checksums)]


def require_whole_model(archive: Archive, action: str) -> None:
    """``action`` completes "so trtviz cannot ..."."""
    if (folder := folder_of(archive)) is None:
        return
    require_a_graph(archive, "ship")
    example = archive.path / folder.shown[0].file
    raise InputError(
        f"{archive.path} holds the graphs of torch.compile without the Python code between them, "
        f"so trtviz cannot {action}. Give one graph, such as {example}; or remove the breaks "
        "that `trtviz advise` lists, and export the model."
    )
