"""Hand-written training steps: accelerators of ../updater.py, used only where they give its results.

Nothing here needs to be read, or changed, to change the method.
"""
