"""Measuring time and peak memory."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def peak_memory(prepare, *args):
    """In a new process, calls `work = prepare(*args)` and then `work()`. Returns, in MiB, how far the resident memory
    rose during `work()`, and the whole process's peak during it. Linux only."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, prepare, args).result()


def _measure(prepare, args):
    work = prepare(*args)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    work()
    return _status("VmHWM") - before, _status("VmHWM")


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
