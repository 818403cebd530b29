"""`Detector` on single images and on a list:  python call_detector.py RUN IMAGE..."""

import sys

from wccn_sgwsod import Detector
from wccn_sgwsod.parallel import progress_bar

if __name__ == "__main__":
    run, *images = sys.argv[1:]
    detector = Detector.load(run)
    with progress_bar("The first call", 1, "image"):
        detector(images[0])
    with progress_bar("One at a time", len(images[:10]), "image"):
        for image in images[:10]:
            detector(image)
    with progress_bar("In a list", len(images), "image"):
        detector(list(images))
