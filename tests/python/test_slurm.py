"""Tasks as srun starts them: siblings with its variables, each under its own `sidetrace run`."""

from jobs import SIDETRACE, cli_json, free_port, script, stepping_job, wait_until
from traces import load


def test_a_nodes_tasks_are_one_job_with_slurms_ranks_and_one_port(spawn):
    address = f"127.0.0.1:{free_port()}"
    command = SIDETRACE, "run", "--listen", address, "--", *script(stepping_job)
    for rank in (2, 3):
        spawn(*command, env={"SLURM_PROCID": str(rank), "SLURM_NTASKS": "4"})
    wait_until(lambda: sum(bool(each["step_seconds"]) for each in cli_json("ls", status=None)) == 2)
    reports = cli_json("capture", "--hosts", address, "-o", "traces/")
    assert [(each["rank"], each["outcome"]) for each in reports] == [
        (2, "complete"),
        (3, "complete"),
    ]
    first, second = (load(each["output"]).steps() for each in reports)
    assert first == second != []
