"""Starts two workers on loopback, and stops them. Run as a script, in a network of its own if any.

TensorFlow listens on every interface, whatever TF_CONFIG says.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path


def run(*command, kill_when=""):
    """Each worker's exit code and messages. Worker 1 is killed once `kill_when` is a file."""
    own_network = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    try:
        subprocess.run([*own_network, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        own_network = []
    line = [*own_network, sys.executable, __file__, kill_when, *map(str, command)]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    return json.loads(subprocess.check_output(line, env=environment))


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _main(kill_when, *command):
    cluster, workers = {"worker": [f"127.0.0.1:{_free_port()}" for _ in range(2)]}, []
    plain = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            Path(f"worker{index}").mkdir(exist_ok=True)  # They share no folder.
            with open(f"worker{index}.log", "w") as log:
                process = subprocess.Popen(
                    [sys.executable, *command],
                    cwd=f"worker{index}",
                    env={**plain, "TF_CONFIG": config},
                    stdout=log,
                    stderr=log,
                )
            workers.append(process)
        deadline = time.monotonic() + 400
        while any(worker.poll() is None for worker in workers) and time.monotonic() < deadline:
            if kill_when and Path(kill_when).exists():
                workers[1].kill()
            time.sleep(0.01)
    finally:
        for worker in workers:
            worker.kill()
    logs = [Path(f"worker{index}.log").read_text() for index in range(2)]
    print(json.dumps([[worker.wait(), log] for worker, log in zip(workers, logs, strict=True)]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
