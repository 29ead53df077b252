"""Running a split model, on a GPU or on the emulator."""
