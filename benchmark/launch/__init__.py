"""Many runs, in worker processes on this machine or as Slurm jobs."""
