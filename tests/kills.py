"""Kill fits at random moments. The tests do it briefly; at length, with any of `wsod fit`'s arguments:

python tests/kills.py FOLDER TRIALS DATA [KEY VALUE ...]
"""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path


def start_fit(arguments, folder):
    """Returns once the fit is past its imports, during which it touches no file."""
    script = "import sys, wsod, wccn_sgwsod.cli.commands; print(flush=True); wsod.main()"
    command = [sys.executable, "-c", script, "fit", *map(str, arguments), "--out", folder / "run"]
    environment = os.environ | {"WSOD_CACHE": str(folder / "cache")}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    process.stdout.readline()
    return process


def fit_with_kills(arguments, folder, delays):
    """Kill a fit after each delay in turn, then let it finish. Returns how many kills came before its end."""
    kills = 0
    for delay in [*delays, None]:
        with start_fit(arguments, folder) as process:
            try:
                output = process.communicate(timeout=delay)[0]
                assert process.returncode == 0, output
            except subprocess.TimeoutExpired:
                process.kill()
                kills += 1
    return kills


def main(folder, trials, *arguments):
    unbroken, trial, draw = Path(folder, "unbroken"), Path(folder, "trial"), random.Random(0)
    with start_fit(arguments, unbroken) as process:
        start = time.perf_counter()
        output = process.communicate()[0]
        assert process.returncode == 0, output
    seconds, expected = time.perf_counter() - start, (unbroken / "run/pseudo_labels.json").read_bytes()
    outcomes = []
    while len(outcomes) < int(trials):
        shutil.rmtree(trial, ignore_errors=True)
        delay = draw.uniform(0, seconds)
        killed = fit_with_kills(arguments, trial, [delay])
        same = (trial / "run/pseudo_labels.json").read_bytes() == expected
        outcomes += [same] if killed or not same else []
        print(f"at {delay:.1f} of {seconds:.1f} s: killed {bool(killed)}, same boxes {same}", flush=True)
    print(f"{sum(outcomes)} of {len(outcomes)} killed fits ended with the unbroken run's boxes")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
