"""Back-to-back calls on two overlapping groups. TTNN_CCL_TEST_CALLS says how many."""

import gc
import os
import random
import time
from pathlib import Path

import torch
import torch.distributed as dist
from forms import all_gather_single, reduce_scatter_single
from ranks import Ranks
from targets import calls_in_a_loop

CALLS = calls_in_a_loop(2000)
MEMBERS = [[0, 1, 2], [1, 2, 3]]
LARGEST = 100_000  # Elements in a part: several rounds.
PERIOD = 1009


def _start(choose, group, values, is_async):
    """Makes one call. Returns its work, its output, and what that must become."""
    rank, size = group.rank(), group.size()
    count = choose.randrange(choose.choices([8, 600, 20_000, LARGEST], [60, 137, 2.5, 0.5])[0])
    starts = [choose.randrange(PERIOD) for _ in range(size)]
    root = choose.randrange(size)
    options = {"group": group, "async_op": is_async}

    def parts(part):
        return [values.narrow(0, start + part * count, count) for start in starts]

    whole, firsts = values.narrow(0, starts[rank], size * count).clone(), parts(0)
    own, output = whole[:count], torch.empty_like(whole)
    match choose.randrange(7):
        case 0:
            return dist.all_reduce(own, **options), own, sum(firsts)
        case 1:
            expected = sum(firsts) if rank == root else firsts[rank]
            return dist.reduce(own, group_dst=root, **options), own, expected
        case 2:
            return dist.broadcast(own, group_src=root, **options), own, firsts[root]
        case 3:
            return all_gather_single(output, own, **options), output, torch.cat(firsts)
        case 4:
            output = output[:count]
            return reduce_scatter_single(output, whole, **options), output, sum(parts(rank))
        case 5:
            return dist.all_to_all_single(output, whole, **options), output, torch.cat(parts(rank))
    return dist.barrier(**options), own, firsts[rank]


def _held():
    """Resident bytes, and descriptors."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), len(list(Path("/proc/self/fd").iterdir()))


def _calls(groups, numbers):
    # Whole numbers, whose sums are exact in any order.
    values = torch.randint(1 << 20, [3 * LARGEST + PERIOD], generator=torch.manual_seed(0)).float()
    delays, pending = random.Random(dist.get_rank() + numbers.start), []
    for number in numbers:
        choose = random.Random(number)
        index = choose.randrange(2)
        if dist.get_rank() in MEMBERS[index]:
            if delays.random() < 0.01:
                time.sleep(delays.random() / 500)
            pending.append((number, *_start(choose, groups[index], values, choose.random() < 0.2)))
        while len(pending) > (0 if number == numbers[-1] else 3):
            made, work, output, expected = pending.pop(0)
            if work is not None:
                work.wait()
            assert torch.equal(output, expected), f"call {made}"


def _soak(calls):
    groups = [dist.new_group(members) for members in MEMBERS]
    _calls(groups, range(calls, calls + 1000))  # Until the arenas and the heap are in use.
    before = _held()
    _calls(groups, range(calls))
    return before, _held()


def test_no_wrong_element_and_no_growth():
    with Ranks(4) as pool:
        for before, after in pool.run(_soak, CALLS, patience=90 + CALLS / 100):
            assert after[0] - before[0] < 16 << 20  # The heap's own ups and downs.
            assert after[1] == before[1]
