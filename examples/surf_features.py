"""Turn Office-Caltech's SURF files (Gong et al., CVPR 2012) into a file for `--features`.

python examples/surf_features.py FOLDER surf.npz
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from shiftbench.datamodules.datasets.catalogue import cards


def convert(folder: Path, file: Path) -> None:
    classes = cards()["office-caltech"].classes  # The files number them alphabetically, from 1.
    features, paths = [], []
    for domain in ("amazon", "Caltech10", "dslr", "webcam"):
        stored = loadmat(folder / f"{domain}_SURF_L10.mat")
        features.append(stored["fts"])
        paths += [f"{domain}/{classes[c - 1]}/{i}" for i, c in enumerate(stored["labels"].ravel())]
    np.savez(file, features=np.vstack(features), paths=paths, backbone="surf")


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
