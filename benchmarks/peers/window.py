"""The window that every peer keeps: densiflow's default, an hour in 20 sub-windows."""

SUB_WINDOWS = 20
SUB_WINDOW_S = 180
