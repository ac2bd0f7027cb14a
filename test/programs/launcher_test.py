"""infini_run and the other launchers, with real processes on the loopback interface."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from script_support import BUILD, ScratchTestCase, as_arguments, mpirun

INFINI_RUN = str(BUILD / "infini_run")
BENCH = str(BUILD / "collectives_bench")
TORCHRUN = Path(sys.executable).with_name("torchrun")
CHECK = [BENCH, "--device=cpu", "--repeats=0", "--counts=0,1,1001", "--dtypes=float32,bfloat16,float16,int64"]
ENDLESS = [BENCH, "--device=cpu", "--repeats=100000000", "--counts=1"]
# A rank that has a child, names both in a file, and waits.
SLEEPER = "sleep 600 & echo $$ $! >tmp$RANK; mv tmp$RANK pids$RANK; wait"

Process = subprocess.Popen[str]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def tcp_sockets(pid: int) -> list[tuple[str, bool]]:
    """The local address, in hexadecimal, of each socket of a process, and whether it listens."""
    owned = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    return [(row[1].split(":")[0], row[3] == "0A") for row in rows if f"socket:[{row[9]}]" in owned]


class LauncherTestCase(ScratchTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.port = free_port()

    def spawn(self, command: list[str], **variables: Any) -> Process:
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
        environment |= {name: str(value) for name, value in variables.items()}
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=pipe, stderr=pipe, text=True
        )
        self.addCleanup(lambda: (process.kill(), process.communicate()))
        return process

    def launch(self, program: str | list[str], **flags: Any) -> Process:
        flags = dict(nproc_per_node=2, rdzv_endpoint=f"127.0.0.1:{self.port}") | flags
        program = ["sh", "-c", program] if isinstance(program, str) else program
        return self.spawn([INFINI_RUN, *as_arguments(flags), "--", *program])

    def launch_nodes(self, program: str | list[str], **flags: Any) -> list[Process]:
        return [self.launch(program, nnodes=2, node_rank=node, **flags) for node in range(2)]

    def by_hand(self, program: list[str], rank: int, size: int = 2, **variables: Any) -> Process:
        return self.spawn(
            program, RANK=rank, WORLD_SIZE=size, MASTER_ADDR="127.0.0.1", MASTER_PORT=self.port, **variables
        )

    def finish(self, process: Process, status: int = 0, message: str = "") -> str:
        output, errors = process.communicate(timeout=120)
        self.assertEqual(process.returncode, status, errors)
        self.assertIn(message, errors.strip().rpartition("\n")[2])
        return output

    def wait_for(self, condition: Callable[[], Any]) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def pids(self, ranks: int = 2) -> list[int]:
        files = [self.folder / f"pids{rank}" for rank in range(ranks)]
        self.wait_for(lambda: all(file.exists() for file in files))
        return [int(pid) for file in files for pid in file.read_text().split()]

    def assert_right(self, process: Process, ranks: int) -> None:
        self.assertIn(f"all values are right on {ranks} ranks", self.finish(process))


class CollectivesTest(LauncherTestCase):
    def test_threads(self) -> None:
        self.assert_right(self.spawn(CHECK), 1)
        self.assert_right(self.spawn([*CHECK, "--nthread_per_process=3"]), 3)

    def test_processes_with_parts_of_many_segments(self) -> None:
        self.assert_right(self.launch([*CHECK, "--counts=1500001", "--dtypes=float32"]), 2)

    def test_two_nodes_of_processes_of_threads(self) -> None:
        first, second = self.launch_nodes([*CHECK, "--nthread_per_process=2"])
        self.assert_right(first, 8)
        self.assertEqual(self.finish(second), "")

    @unittest.skipUnless(shutil.which("mpirun"), "no mpirun")
    def test_mpirun(self) -> None:
        self.assert_right(self.spawn([*mpirun(4), *CHECK, "--counts=1,70001"]), 4)

    @unittest.skipUnless(TORCHRUN.exists(), "no torchrun")
    def test_torchrun(self) -> None:
        torchrun = [str(TORCHRUN), "--no-python", "--nproc_per_node=3", f"--master_port={self.port}"]
        self.assert_right(self.spawn([*torchrun, "--master_addr=127.0.0.1", *CHECK]), 3)

    def test_nccl(self) -> None:
        if "is not available" in self.spawn([*CHECK, "--device=cuda"]).communicate()[1]:
            self.skipTest("no GPU")
        self.assert_right(self.launch([*CHECK, "--device=cuda"], nproc_per_node=3), 3)


class RanksTest(LauncherTestCase):
    def test_variables_and_marks(self) -> None:
        script = (
            "echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR $MASTER_PORT $OMP_NUM_THREADS; printf oh >&2"
        )
        first, second = (node.communicate() for node in self.launch_nodes(script))
        rest = f"4 127.0.0.1 {self.port} {max(1, len(os.sched_getaffinity(0)) // 2)}"
        self.assertCountEqual(first[0].splitlines(), [f"0 0 {rest}", f"[rank 1] 1 1 {rest}"])
        self.assertCountEqual(second[0].splitlines(), [f"[rank 2] 2 0 {rest}", f"[rank 3] 3 1 {rest}"])
        self.assertCountEqual(first[1].splitlines(), ["[rank 0] oh", "[rank 1] oh"])

    def test_lines_stay_whole(self) -> None:
        lines = self.finish(self.launch("seq 100000")).splitlines()
        numbers = [str(number) for number in range(1, 100001)]
        self.assertEqual([line for line in lines if line[0] != "["], numbers)
        self.assertEqual([line.removeprefix("[rank 1] ") for line in lines if line[0] == "["], numbers)

    def test_the_first_failure_ends_all_nodes_even_if_ranks_resist(self) -> None:
        script = "[ $RANK != 3 ] || { until [ -e go ]; do sleep 0.01; done; echo no luck >&2; exit 7; }"
        nodes = self.launch_nodes(f"trap '' TERM; {script}; {SLEEPER}")
        pids = self.pids(3)
        (self.folder / "go").touch()
        for node in nodes:
            self.finish(node, 7, "rank 3 exited with status 7: no luck")
        self.assertFalse(any(map(is_alive, pids)))

    def test_a_killed_rank_is_the_cause_and_all_sockets_were_private(self) -> None:
        script = f"echo $$ >tmp$RANK; mv tmp$RANK pids$RANK; exec {' '.join(ENDLESS)}"
        launcher = self.launch(script, nproc_per_node=3)
        pids = self.pids(3)
        # Two connections in the world, and one in its even half.
        self.wait_for(lambda: tcp_sockets(pids[2]) == [("0100007F", False)] * 3)
        self.assertEqual(tcp_sockets(launcher.pid), [])
        os.kill(pids[1], signal.SIGKILL)
        self.finish(launcher, 128 + signal.SIGKILL, "rank 1 was ended by signal 9")

    def test_a_signal_reaches_every_node_and_ranks_may_finish(self) -> None:
        script = f"trap 'sleep 0.$RANK; touch saved$RANK; exit 143' TERM; {SLEEPER}"
        nodes = self.launch_nodes(script, max_restarts=3)
        self.pids(4)
        nodes[1].terminate()
        for node in nodes:
            self.finish(node, 143)
        self.assertEqual(len(list(self.folder.glob("saved*"))), 4)

    def test_a_killed_launcher_leaves_nothing_on_any_node(self) -> None:
        first, second = self.launch_nodes(SLEEPER, max_restarts=3)
        pids = self.pids(4)
        first.kill()
        self.finish(second, 1, "lost the launcher of node 0")
        self.wait_for(lambda: not any(map(is_alive, pids)))

    def test_success_leaves_nothing_either(self) -> None:
        self.finish(self.launch("setsid sleep 600 & echo $! >pids$RANK"))
        self.assertFalse(any(map(is_alive, self.pids())))

    def test_restarts(self) -> None:
        script = "echo $TORCHELASTIC_RUN_ID >>log$RANK; [ $RANK != 2 ] || [ $TORCHELASTIC_RESTART_COUNT = 2 ]"
        for node in self.launch_nodes(script, max_restarts=5):
            self.finish(node)
        logs = [(self.folder / f"log{rank}").read_text().split() for rank in range(4)]
        self.assertEqual(logs, [[logs[0][0]] * 3] * 4)
        self.finish(self.launch(script, nproc_per_node=3, max_restarts=1), 1, "rank 2 exited")
        self.assertNotEqual((self.folder / "log0").read_text().split()[-1], logs[0][0])

    def test_mistakes(self) -> None:
        self.finish(self.spawn([INFINI_RUN]), 1, "name the program")
        self.finish(self.launch(["./absent"]), 2, "cannot run ./absent")
        self.finish(self.launch("true", node_rank=1), 1, "--node_rank")
        self.finish(self.launch("true", nproc_per_node=0), 1, "at least 1")
        self.finish(self.launch("true", rdzv_endpoint="127.0.0.1:99999"), 1, "not an endpoint")
        self.finish(self.by_hand(CHECK, rank=2), 1, "RANK is 2")


class RendezvousTest(LauncherTestCase):
    def call(self) -> socket.socket:
        """Once something listens at the test's port."""
        while True:
            connection = socket.socket()
            self.addCleanup(connection.close)
            if connection.connect_ex(("127.0.0.1", self.port)) == 0:
                return connection
            time.sleep(0.01)

    def send_strays(self) -> None:
        self.call().close()
        self.call().sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        self.call().sendall(random.Random(0).randbytes(5))
        for _ in range(200):
            self.call()

    def test_strays_and_other_jobs_leave_launchers_alone(self) -> None:
        first = self.launch(CHECK, nnodes=2)
        self.send_strays()
        self.assertEqual({address for address, _ in tcp_sockets(first.pid)}, {"0100007F"})
        foreign_node, same_port = self.launch("true", nnodes=2, node_rank=1), self.launch("true")
        self.finish(foreign_node, 1, "another job is meeting there")
        self.finish(same_port, 1, "Address already in use")
        self.finish(self.launch(CHECK, nnodes=2, node_rank=1))
        self.assert_right(first, 4)

    def test_strays_and_other_jobs_leave_ranks_alone(self) -> None:
        launcher = self.launch(
            f"touch up; until [ $RANK = 0 -o -e go ]; do sleep 0.01; done; {' '.join(CHECK)}"
        )
        self.wait_for((self.folder / "up").exists)
        self.send_strays()
        self.finish(self.by_hand(CHECK, rank=1), 1, "another job is meeting there")
        (self.folder / "go").touch()
        self.assert_right(launcher, 2)

    def test_a_name_joins_launchers_whose_commands_differ(self) -> None:
        nodes = [self.launch(f"echo {node}", nnodes=2, node_rank=node, rdzv_id="ours") for node in range(2)]
        self.assertEqual([self.finish(node)[-2:] for node in nodes], ["0\n", "1\n"])

    def test_those_who_never_join_are_named(self) -> None:
        self.finish(self.launch("true", nnodes=3, rdzv_timeout=0.2), 3, "node 1, 2 did not join")
        self.finish(self.by_hand([*CHECK, "--comm_timeout=0.2"], rank=0), 3, "rank 1 did not join")
        self.finish(self.by_hand([*CHECK, "--comm_timeout=0.2"], rank=1), 3, "nothing answered")

    def test_without_a_launcher_a_death_still_ends_the_others(self) -> None:
        ranks = [self.by_hand([*ENDLESS, "--comm_timeout=1000"], rank, size=3) for rank in range(3)]
        self.wait_for(lambda: tcp_sockets(ranks[2].pid) == [("0100007F", False)] * 3)
        ranks[2].kill()
        for rank in ranks[:2]:
            self.finish(rank, 3)


if __name__ == "__main__":
    unittest.main()
