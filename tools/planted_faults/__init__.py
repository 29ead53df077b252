"""How often bisecting names a fault that was planted on purpose."""
