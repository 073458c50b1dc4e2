"""What the tests ask of Ray apart from the example. It runs on the lab's head node."""

import subprocess
import sys

import ray

import netjail


@ray.remote(num_cpus=0)
class Idler:
    def is_ready(self):
        return True


@ray.remote
def unjailed(command):
    return subprocess.check_output(command, shell=True, text=True, close_fds=False)


@ray.remote
def jailed(command, **options):
    return netjail.run(command, shell=True, **options)


def on(address):
    return {"resources": {f"node:{address}": 0.01}}


def keep_a_worker(address):
    """Other workers end with their job, and their ports close."""
    idler = Idler.options(lifetime="detached", **on(address)).remote()
    ray.get(idler.is_ready.remote())


def run_unjailed(address, command):
    print(ray.get(unjailed.options(**on(address)).remote(command)))


def name_what_is_raised():
    for task in jailed.remote("true", policy="missing.yaml"), jailed.remote("exit 3", check=True):
        try:
            ray.get(task)
        except (netjail.PolicyError, subprocess.CalledProcessError) as error:
            print(f"{type(error.cause).__name__}: {error.cause}")


ray.init(address="auto", log_to_driver=False)
globals()[sys.argv[1]](*sys.argv[2:])
