"""Faults of a node's own processes."""

import os
import signal

import psutil

from loadtest.faults.rig import fault, private, two_nodes
from tests.harness.waiting import eventually


def kill(node, role, every=False):
    """`kill -9` one, or every one, and wait until `serve` has started others."""
    before = node.children(role)
    doomed = before if every else before[:1]
    for process in doomed:
        process.kill()
    eventually(lambda: len(set(node.children(role)) - set(doomed)) == len(before))


def ended(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(running, processes))


@fault(private)
def kill_worker(rig):
    with rig.excusing("kills"):
        kill(rig.node, "worker")


@fault(private)
def kill_updater(rig):
    kill(rig.node, "updater")
    epoch = rig.node.show(rig.traffic.keys["bandit"])["allocation"]["epoch"]
    eventually(lambda: rig.node.show(rig.traffic.keys["bandit"])["allocation"]["epoch"] > epoch)


@fault(private)
def kill_drainer(rig):
    kill(rig.node, "drainer")


@fault(private)
def kill_back_office(rig):
    kill(rig.node, "backoffice")


@fault(private)
def kill_private_redis(rig):
    kill(rig.node, "redis")


@fault(private)
def kill_serve(rig):
    """Its children finish their work and end by themselves, its Redis too."""
    with rig.excusing("closings", "outages"):
        children = psutil.Process(rig.node.process.pid).children()
        rig.node.process.kill()
        rig.node.process.wait()

        def all_ended():
            left = [child for child in children if not ended([child])]
            assert not left, f"{left} outlived serve:\n{rig.node.output()}"

        eventually(all_ended)
        rig.node.start()


@fault(private)
def kill_serve_and_start_at_once(rig):
    with rig.excusing("closings", "outages"):
        rig.node.process.kill()
        rig.node.process.wait()
        (rig.node.data_dir / "run" / "url").unlink()
        rig.node.start(wait=False)
        eventually((rig.node.data_dir / "run" / "url").exists)
        eventually(rig.node.ready)


@fault(private)
def kill_everything(rig):
    with rig.excusing("kills", "outages"):
        rig.node.kill_all()
        rig.node.start()


@fault(private)
def sigterm(rig):
    with rig.excusing("closings", "outages"):
        assert rig.node.stop() == 0
        rig.node.start()


@fault(private)
def ctrl_c(rig):
    """A terminal sends it to every process of the group."""
    with rig.excusing("closings", "outages"):
        children = psutil.Process(rig.node.process.pid).children()
        os.killpg(rig.node.process.pid, signal.SIGINT)
        assert rig.node.process.wait(60) == 0
        assert ended(children)
        rig.node.start()


@fault(private)
def second_serve(rig):
    refused = rig.node.command("serve", "--port", "0")
    assert refused.returncode == 1 and "Another `allocator serve` is using" in refused.stderr, refused


@fault(two_nodes)
def rolling_restart(rig):
    for node in rig.nodes:
        with rig.excusing("closings"):
            assert node.stop() == 0
        node.start()


@fault(two_nodes)
def kill_node(rig):
    """The other takes its leases, and keeps its users' events until its journal is back."""
    dead, alive = rig.nodes
    bandit = rig.traffic.keys["bandit"]
    with rig.excusing("kills", "closings"):
        dead.children("drainer")[0].suspend()
        rig.answering()
        dead.kill_all()
        rig.reports("is silent", alive)
        epoch = alive.show(bandit)["allocation"]["epoch"]
        eventually(lambda: alive.show(bandit)["allocation"]["epoch"] > epoch)
        dead.start()
    rig.healthy()
