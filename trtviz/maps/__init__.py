"""Maps: a partition or any stage, as a picture, an interactive page or GraphML."""

from trtviz.maps.export import TIME_LIMIT, MapResult, export_map
from trtviz.maps.formats import FORMATS
from trtviz.maps.options import DETAILS, OVERLAYS

__all__ = ["DETAILS", "FORMATS", "OVERLAYS", "TIME_LIMIT", "MapResult", "export_map"]
