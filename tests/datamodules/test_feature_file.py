import numpy as np
import pytest

from shiftbench.datamodules.datasets.feature_file import FeatureFile
from shiftbench.datamodules.errors import InputError

SOUND = {"features": np.eye(2), "paths": ["a/x/1.jpg", "a/y/2.jpg"], "backbone": "net"}


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("A pickle was opened.",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paths": np.array([Bomb(), Bomb()])}, "no object arrays"),
        ({"paths": ["a/x/1.jpg"]}, r"paths of shape \(1,\)"),
        ({"paths": ["a/x/1.jpg", "./a/x/1.jpg"]}, "several rows for a/x/1.jpg"),
        ({"features": [[0, 1], [np.nan, 0]]}, "NaN or infinity for a/y/2.jpg"),
        ({"features": [1.0, 2.0]}, r"shape \(2,\)"),
        ({"backbone": None}, "backbone"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, change, message):
    np.savez(tmp_path / "f.npz", **{k: v for k, v in (SOUND | change).items() if v is not None})
    with pytest.raises(InputError, match=message):
        FeatureFile.read(tmp_path / "f.npz")


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "f.npz").write_text("<html>")
    with pytest.raises(InputError, match=r"must be an \.npz"):
        FeatureFile.read(tmp_path / "f.npz")


def test_paths_from_windows_are_read(tmp_path):
    np.savez(tmp_path / "f.npz", **SOUND | {"paths": [rb"a\x\1.jpg", rb".\a\y\2.jpg"]})
    assert FeatureFile.read(tmp_path / "f.npz").select(("a/y/2.jpg",)).tolist() == [[0, 1]]
