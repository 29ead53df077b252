"""Maps: pictures of a partition or of any stage, as SVG, PNG, PDF or DOT."""

from trtviz.maps.export import DETAILS, FORMATS, OVERLAYS, TIME_LIMIT, MapResult, export_map

__all__ = ["DETAILS", "FORMATS", "OVERLAYS", "TIME_LIMIT", "MapResult", "export_map"]
