"""Maps: pictures of a partition or of any stage, as SVG, PNG, PDF or DOT."""

from trtviz.maps.export import DETAILS, OVERLAYS, TIME_LIMIT, MapResult, export_map
from trtviz.maps.formats import FORMATS

__all__ = ["DETAILS", "FORMATS", "OVERLAYS", "TIME_LIMIT", "MapResult", "export_map"]
