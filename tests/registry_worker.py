"""What the registry's tests run in other processes."""

import os
import signal
import sys

from teb_deploy.registry import api

STEPS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "socket.connect"}


def work(environment, action, arguments, barrier=None, die_at=None):
    """Call `action`, once all are at `barrier`, and be killed before step `die_at`."""
    os.environ.update(environment)
    steps = 0

    def count(event, details):
        nonlocal steps
        if event in STEPS or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            steps += 1
            if steps == die_at:
                os.kill(os.getpid(), signal.SIGKILL)

    if barrier:
        barrier.wait(60)
    sys.addaudithook(count)
    getattr(api, action)(*arguments)
