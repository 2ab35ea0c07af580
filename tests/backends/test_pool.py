import copy
import multiprocessing
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnframe as nn


def product(ops, value):
    """Large enough to be shared out, and every element is exactly 200 * value."""
    x, w = np.full((150, 200), value, np.float32), np.ones((200, 300), np.float32)
    ops.dense(x, w, None, 0, 1.0, None, y := np.empty((150, 300), np.float32))
    return np.unique(y).tolist()


def test_python_threads_share_the_pool(native):
    def work(value):
        ops = native.best_ops(1 + value, False)
        return all(product(ops, value) == [200 * value] for _ in range(30))

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(work, [1, 2, 6]))


def test_ensemble_on_python_threads_gives_the_bits_of_one_thread(native):
    """sanitize.sh runs this under ThreadSanitizer. Its steps are big enough to release the GIL."""
    x, others = np.random.default_rng(0).normal(size=(800, 32)), set()

    def weights(threads):
        model = nn.MLP(
            [nn.Dense(64, "relu"), nn.BatchNorm(), nn.Dropout(), nn.Dense(64), nn.Dense()]
        )
        options = {"epochs": 3, "batch_size": 64, "ensemble": 3, "gradient_check": False}
        train = nn.Train(nn.Arrays(x, x[:, 0]), model, backend=nn.CPU(threads=threads), **options)
        return [p.value.tobytes() for m in train.run().predictor.models for p in m.parameters()]

    alone = weights(1)
    threading.setprofile(lambda *_: others.add(threading.get_ident()))
    try:
        assert weights(3) == alone
    finally:
        threading.setprofile(None)
    assert others


def test_sleeping_workers_use_no_cpu_and_wake_again(native):
    ops = native.best_ops(3, False)
    product(ops, 1)

    def idle():
        start = time.process_time()
        time.sleep(0.1)
        return time.process_time() - start < 0.01

    assert any(idle() for _ in range(20))  # Other libraries' threads may spin for a while.
    assert product(ops, 2) == [400]


def work_in_child(ops):
    assert product(ops, 2) == [400]
    if os.path.isdir("/proc/self/task"):
        assert len(os.listdir("/proc/self/task")) >= ops.threads


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_child_forked_while_the_pool_is_busy_starts_its_own(native):
    ops, done = native.best_ops(3, False), threading.Event()

    def keep_busy():
        while not done.is_set():
            product(ops, 1)

    threading.Thread(target=keep_busy).start()
    try:
        for _ in range(3):
            child = multiprocessing.get_context("fork").Process(target=work_in_child, args=[ops])
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0
    finally:
        done.set()


def test_ops_survive_pickle_and_deepcopy(native):
    ops = native.best_ops(3, False)
    for copied in pickle.loads(pickle.dumps(ops)), copy.deepcopy(ops):
        assert copied.threads == 3
        assert product(copied, 1) == [200]
