"""W&B's real client, offline. The tests read the files that `wandb sync` would send."""

import json
import struct

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from shiftbench.benchmark import bench


def entries(file):
    """A LevelDB log: after a header, fragments that never cross a block of 32 KiB."""
    content, at, found = file.read_bytes(), 7, []
    while at + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        found += [b""] * (kind in (1, 2))  # A whole entry, or its first fragment.
        found[-1] += content[at + 7 : (at := at + 7 + length)]
        at += -at % 32768 if -at % 32768 < 7 else 0
    return list(map(Record.FromString, found))


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.system
def test_each_run_has_its_own_wandb_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    results = bench(method="dance", steps=300, jobs=1, wandb=True, out=tmp_path)
    logs = [entries(file) for file in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    runs = [next(entry.run for entry in log if entry.HasField("run")) for log in logs]
    assert sorted(run.job_type for run in runs) == ["boards", "run", "run"]
    assert len({run.run_id for run in runs}) == 3
    assert len({run.run_group for run in runs}) == 1
    for run, log in zip(runs, logs, strict=True):
        if run.job_type == "run":
            config = values(run.config.update)
            assert config["config"]["margin"] == 0.5
            curve = [values(entry.history.item) for entry in log if entry.HasField("history")]
            points = [point for point in curve if "loss/source" in point]
            assert [point["step"] for point in points] == [250, 300]
            assert [point["_step"] for point in points] == [250, 300]
            summary = values(item for entry in log for item in entry.summary.update)
            assert summary["h_score"] == results.set_index("source").h_score[config["source"]]
    table = json.loads(next(tmp_path.glob("wandb/offline-run-*/**/*.table.json")).read_text())
    row = dict(zip(table["columns"], table["data"][0], strict=True))
    assert (row["method"], row["h_score"]) == ("dance", pytest.approx(results.h_score.mean()))


def test_wandb_is_off_by_default(tmp_path):
    bench(method="lsvm", out=tmp_path, debug=True)
    assert not (tmp_path / "wandb").exists()
