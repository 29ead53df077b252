"""The compiler behind trtviz. It has no user interface; users import ``trtviz`` instead."""
