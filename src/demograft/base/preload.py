"""The fork server imports this module, and with it the library, so that its forks need not."""

import gc
from contextlib import suppress

import demograft

gc.disable()  # Imports make little garbage, and looking for it takes a fifth of their time.
# If the library cannot be imported, a stage meets the same error and reports it.
with suppress(Exception):
    for name in ("check", "load", "augment", "render", "train", "evaluate", "video", "report"):
        getattr(demograft, name)
gc.freeze()  # so that a fork does not copy these objects in order to look for garbage
gc.enable()
