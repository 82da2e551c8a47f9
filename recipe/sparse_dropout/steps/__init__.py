"""One module for each thing that is made.

torch is imported only where it is used, so that a finished step is recognised at once.
"""
