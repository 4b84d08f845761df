"""What the backends learn from the system: the loaded runtime, and how GPUs are hidden."""

import ctypes
import shutil
import sys
from pathlib import Path

import psutil

from tunecamp.devices import backend_of
from tunecamp.system import SYSTEM


def test_a_library_is_found_once_it_is_loaded_even_from_a_path_with_spaces(tmp_path):
    """Any library will do as the runtime, so this is a copy of one that Python has loaded."""
    (folder := tmp_path / "ROCm é 7.1").mkdir()
    copy = Path(shutil.copy(psutil._psplatform.cext.__file__, folder / "amdhip64_7.dll"))
    assert copy not in SYSTEM.loaded_libraries()
    ctypes.CDLL(str(copy))
    assert copy in SYSTEM.loaded_libraries()


def test_amdsmi_is_advised_and_an_empty_list_hides_gpus_only_where_they_work():
    amd = backend_of("hip")
    found = amd.sensor_library, *amd.traits.hiding_environment.values()
    assert found == (("", "-1") if sys.platform == "win32" else ("amdsmi", ""))
