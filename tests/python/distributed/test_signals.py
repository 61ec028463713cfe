"""Signal handlers run in the middle of a wait, on the thread that is waiting."""

import signal

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks

import ttnn_ccl as ttnn


def _interrupted_by(name):
    if dist.get_rank() == 1:
        return None
    signal.signal(signal.SIGALRM, lambda *_: getattr(dist, name)())
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(ttnn.Error) as caught:
        dist.all_reduce(torch.ones(1))
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("destroy_process_group", "rank 0 has destroyed the group"),
        ("barrier", "a signal handler cannot use the group"),
    ],
)
def test_a_handler_that_uses_the_group_does_not_hang(name, message):
    with Ranks(2) as pool:
        assert message in pool.run(_interrupted_by, name, patience=20)[0]


def _destroyed_while_waiting():
    if dist.get_rank() == 1:
        return None
    signal.signal(signal.SIGALRM, lambda *_: dist.destroy_process_group())
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(ttnn.CommunicationError) as caught:
        dist.all_reduce(torch.ones(1), async_op=True).wait()
    return str(caught.value)


def test_a_handler_may_destroy_a_group_whose_call_is_queued():
    with Ranks(2) as pool:
        assert (
            "rank 0 has destroyed the group" in pool.run(_destroyed_while_waiting, patience=20)[0]
        )


def _interrupted_while_destroying():
    if dist.get_rank() == 1:
        return None
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        dist.destroy_process_group()
    with pytest.raises(ttnn.CommunicationError) as caught:
        work.wait()
    return str(caught.value)


def test_ctrl_c_ends_a_destroy_that_waits_for_a_queued_call():
    with Ranks(2) as pool:
        assert "KeyboardInterrupt" in pool.run(_interrupted_while_destroying, patience=20)[0]
