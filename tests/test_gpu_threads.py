"""A GPU that several threads share: its lock, and steps that outlive the main thread."""

import asyncio
import gc
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import fake_gpu
import pytest
from runtime_rows import FORMAT_1, FORMAT_2, random_rows

from teb_deploy import TebError, export_model, load
from teb_deploy.runtime.backends.gpu_lock import GPU_LOCK
from teb_deploy.serve.server.streams.reloading import ModelSource, Reloader

HOST_WHOSE_MAIN_THREAD_ENDS = """
import threading
import fake_gpu, pytest
from runtime_rows import FORMAT_1, assert_same, random_rows, step_through
from teb_deploy import load

fake_gpu.under_onnx(pytest.MonkeyPatch())
on_gpu, on_cpu = load(FORMAT_1, "cuda"), load(FORMAT_1)
rows = random_rows(on_cpu.schema, 5)

def work():
    threading.main_thread().join()
    assert_same(step_through(on_gpu.stream(), rows), on_cpu.run(**rows))
    print(len(on_gpu.streams(5).step(**rows).kl), "streams stepped")

threading.Thread(target=work).start()
"""


@pytest.fixture
def cuda(monkeypatch):
    return fake_gpu.under_onnx(monkeypatch)


def deputies():
    return {thread for thread in threading.enumerate() if thread.name == "teb-cuda"}


def test_a_host_s_thread_steps_after_the_main_thread_has_ended():
    line = [sys.executable, "-c", HOST_WHOSE_MAIN_THREAD_ENDS]
    host = subprocess.run(line, cwd=Path(__file__).parent, capture_output=True, timeout=300)
    assert (host.stdout.strip(), host.returncode) == (b"5 streams stepped", 0), host.stderr.decode()


def test_a_server_loads_and_frees_its_models_under_the_lock(cuda, tmp_path):
    def make_service(model):
        async def deploy(new):
            service.model = new

        def prepare(new):
            new.whole()
            return new

        service = SimpleNamespace(
            name="river", model=prepare(model), prepare=prepare, deploy=deploy
        )
        return service

    file = shutil.copy(FORMAT_1, tmp_path / "model.onnx")
    reloader = Reloader(ModelSource(str(file), "cuda"), make_service)
    first_streams = set(cuda.sessions_by_stream)
    shutil.copy(FORMAT_2, file)
    asyncio.run(reloader.reload())
    gc.collect()
    assert cuda.sessions_by_stream and first_streams.isdisjoint(cuda.sessions_by_stream)
    assert cuda.unlocked == []


def test_torchscript_is_loaded_and_freed_under_the_lock(monkeypatch, tmp_path):
    file = export_model(FORMAT_1.parent / "head", tmp_path / "model.pt")
    driver = fake_gpu.under_torchscript(monkeypatch)
    load(file, "cuda")
    gc.collect()
    assert {"load weights", "destroy graph"} <= {*driver.work}
    assert driver.unlocked == []


def test_a_model_that_goes_during_a_capture_is_freed_right_after_it(cuda):
    others = deputies()
    model = load(FORMAT_1, "cuda")
    own = deputies() - others
    with GPU_LOCK:
        cuda.work.clear()
        del model
        gc.collect()
        assert cuda.work == []
    gc.collect()
    assert (cuda.memory, cuda.sessions_by_stream, cuda.unlocked) == ({}, {}, [])
    for thread in own:
        thread.join(60)
    assert own and deputies() <= others


def test_the_session_of_a_thread_that_ends_is_freed_under_the_lock(cuda):
    model = load(FORMAT_1, "cuda")
    with ThreadPoolExecutor(1) as pool:
        fleet = pool.submit(model.streams, 3).result()
    assert "close session" in cuda.work
    assert len(fleet.step(**random_rows(model.schema, 3)).kl) == 3
    assert cuda.unlocked == []


@pytest.mark.parametrize("failing_thread", ["MainThread", "teb-cuda"])
def test_a_capture_that_fails_is_freed_under_the_lock(cuda, monkeypatch, failing_thread):
    run = fake_gpu.FakeSession.run_with_iobinding

    def run_or_fail(session, binding):
        if threading.current_thread().name == failing_thread:
            raise RuntimeError("out of memory")
        run(session, binding)

    monkeypatch.setattr(fake_gpu.FakeSession, "run_with_iobinding", run_or_fail)
    with pytest.raises(TebError, match="out of memory"):
        load(FORMAT_1, "cuda")
    gc.collect()
    assert cuda.work.count("close session") == cuda.work.count("open session") > 0
    assert cuda.unlocked == []
