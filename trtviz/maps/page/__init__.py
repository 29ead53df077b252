"""The interactive map: one HTML file that holds its data, its code and Graphviz."""

from trtviz.maps.page.contents import page_of
from trtviz.maps.page.results import Outcome

__all__ = ["Outcome", "page_of"]
