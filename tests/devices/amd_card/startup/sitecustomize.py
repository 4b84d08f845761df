"""Gives tunecamp's workers the stand-in card. The coordinator stays as it is."""

import sys

if any(word.endswith("boot.py") for word in sys.orig_argv):
    from devices.amd_card.rocm import install

    install()
