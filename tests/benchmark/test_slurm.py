"""Sweeps through a real Slurm: a private cluster of two nodes, both on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import psutil
import pytest

from shiftbench.benchmark import InputError, RunsFailed, bench
from tests.commands import results, start, until

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("slurm")]

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
ReturnToService=2
MailProg=/bin/true
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=1 RealMemory=32000
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=1 RealMemory=32000
PartitionName=low Nodes=one,two Default=YES PriorityTier=1
PartitionName=high Nodes=one,two PriorityTier=2
"""
METHODS = """
import os, time
from shiftbench.methods import Dance

class Patient(Dance):
    '''Under Slurm it waits at its 300th step, until it has been requeued twice.'''

    def before_step(self, batch):
        attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if batch.step == 300 and "SLURM_JOB_ID" in os.environ and attempt < 2:
            print(f"Waiting in attempt {attempt}.")
            time.sleep(600)

class Raises(Dance):
    def losses(self, batch):
        raise ZeroDivisionError("on purpose")
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def cluster():
    if not all(map(shutil.which, ("slurmctld", "slurmd", "munged"))) or os.getuid():
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # A socket's path is short.
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        host, ports = socket.gethostname().partition(".")[0], [free_port() for _ in range(3)]
        config = CONFIG.format(host=host, ports=ports, user=getpass.getuser(), home=home)
        (home / "slurm.conf").write_text(config)
        (home / "munge.key").write_bytes(os.urandom(128))
        (home / "munge.key").chmod(0o600)

        def daemon(*command):
            process = subprocess.Popen(command)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        daemon("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        until((home / "munge.socket").exists)
        daemon("slurmctld", "-D")
        for node in ("one", "two"):
            daemon("slurmd", "-D", "-N", node)
        until(lambda: ask("sinfo", "-h", "-p", "low", "-o", "%D %t") == "2 idle", 60)
        yield
        ask("scancel", f"--user={getpass.getuser()}")
        until(lambda: not ask("squeue", "-h"), 30)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(METHODS)
    return tmp_path / "mine.py"


def test_an_array_gives_the_records_of_a_local_sweep(cluster, file, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SHIFTBENCH_CACHE", str(tmp_path / "cold cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "benchmark.py").write_text("raise SystemExit('The wrong module was imported.')")
    options = {"method": ["dance", "lsvm", f"{file}:Raises"], "steps": 20}
    with pytest.raises(RunsFailed, match=r"raises.*on purpose") as caught:
        bench(**options, launcher="slurm", partition="low", time=10, jobs=2, out="on slurm")
    assert len(caught.value.results) == 4
    assert capsys.readouterr().err.count("Slurm: ") == 3  # The cache, gradient methods, solvers.
    with pytest.raises(RunsFailed):
        bench(**options, out="here")
    assert results(tmp_path / "on slurm") == results(tmp_path / "here")


def test_a_job_survives_preemption_and_its_time_limit(cluster, file, tmp_path):
    options = {"method": f"{file}:Patient", "pairs": "printed:handwritten", "steps": 400}
    bench(**options, out=tmp_path / "here")
    out, flags = tmp_path / "runs", [w for k, v in options.items() for w in (f"--{k}", v)]
    sweep = start("bench", *flags, "--launcher", "slurm", "--checkpoint-every", 0, "--out", out)

    def waiting(attempt):
        return any(f"attempt {attempt}" in log.read_text() for log in out.rglob("output.log"))

    def hurry(attempt):
        """Slurm holds a requeued job back for two minutes."""
        until(lambda: f"Restarts={attempt}" in ask("scontrol", "show", "job", job))
        until(lambda: ask("squeue", "-h", "-j", job, "-o", "%t") == "PD")
        ask("scontrol", "update", f"JobId={job}", "StartTime=now")

    until(lambda: waiting(0))
    job = ask("squeue", "-h", "-o", "%i")
    ask("sbatch", "--partition=high", "--nodes=2", "--output=/dev/null", "--wrap=true")
    hurry(1)
    until(lambda: waiting(1), 200)
    ask("scancel", "--signal=USR2", job)  # What Slurm sends shortly before the limit.
    hurry(2)
    output = sweep.communicate(timeout=200)[0]
    assert sweep.returncode == 0, output
    assert results(out) == results(tmp_path / "here")
    assert next(out.rglob("output.log")).read_text().count("after step 250") == 2


def test_one_run_on_two_nodes(cluster, file, tmp_path):
    options = {"pairs": "printed:handwritten", "track": "finetune", "steps": 20, "devices": 2}
    bench(**options, method="dance", out=tmp_path / "here")
    with pytest.raises(RunsFailed, match="on purpose"):
        methods = ["dance", f"{file}:Raises"]
        bench(
            **options, method=methods, launcher="slurm", nodes=2, gpu="none", out=tmp_path / "runs"
        )
    assert results(tmp_path / "runs") == results(tmp_path / "here")
    assert pd.read_csv(tmp_path / "runs/results.csv").device[0].startswith("2 × ")
    assert any("node=1(2)" in log.read_text() for log in tmp_path.glob("runs/slurm/*.out"))


def test_ctrl_c_cancels_the_jobs(cluster, file, tmp_path):
    bench(method="lsvm", out=tmp_path)
    sweep = start("bench", "--method", f"{file}:Patient", "--launcher", "slurm", "--out", tmp_path)
    until(lambda: any("Waiting" in log.read_text() for log in tmp_path.rglob("output.log")))
    psutil.Process(sweep.pid).send_signal(signal.SIGINT)
    sweep.communicate(timeout=30)
    until(lambda: not ask("squeue", "-h"), 30)


@pytest.mark.parametrize(
    ("options", "message"), [({"partition": "nowhere"}, "partition"), ({"gpu": "h100"}, "gres")]
)
def test_what_slurm_refuses_is_an_error_of_input(cluster, tmp_path, options, message):
    with pytest.raises(InputError, match=f"(?s)Slurm refused.*{message}"):
        bench(method="dance", launcher="slurm", out=tmp_path, **options)
