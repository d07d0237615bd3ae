#!/usr/bin/env python3
"""Puts the source of one of Debian's packages in a folder: unpack.py NAME VERSION FOLDER."""

import shutil
import sys
import tempfile
from pathlib import Path

from sources import DebianSource
from work import Work

name, version, folder = sys.argv[1:]
with tempfile.TemporaryDirectory() as scratch:
    shutil.move(DebianSource(name, version).download(Work(Path(scratch)), Path(scratch)), folder)
