"""Back-to-back calls on two overlapping groups. TTNN_CCL_TEST_CALLS says how many."""

import gc
import itertools
import os
import random
import time
from pathlib import Path

import torch
import torch.distributed as dist
from forms import all_gather_single, reduce_scatter_single
from ranks import Ranks
from targets import calls_in_a_loop

from ttnn_ccl import distributed

CALLS = calls_in_a_loop(2000)
MEMBERS = [[0, 1, 2], [1, 2, 3]]
LARGEST = 100_000  # Elements in a part: several rounds.
PERIOD = 1009
PENDING = 3  # Calls that may be unfinished when the next starts.
THROUGH_TORCH = dist.all_reduce, all_gather_single, reduce_scatter_single
DIRECT = (
    distributed.all_reduce,
    distributed.all_gather_into_tensor,
    distributed.reduce_scatter_tensor,
)


def _start(choose, group, values, room, is_async):
    """Makes one call. Returns its work, its output, and what that must become."""
    rank, size = group.rank(), group.size()
    count = choose.randrange(choose.choices([8, 600, 20_000, LARGEST], [60, 137, 2.5, 0.5])[0])
    starts = [choose.randrange(PERIOD) for _ in range(size)]
    root = choose.randrange(size)
    options = {"group": group, "async_op": is_async}

    def parts(part):
        return [values.narrow(0, start + part * count, count) for start in starts]

    source, firsts = values.narrow(0, starts[rank], size * count), parts(0)
    sharers = choose.choice([(), range(size), range(size), [root]])
    whole = room[: size * count].copy_(source) if rank in sharers else source.clone()
    own, output = whole[:count], torch.empty_like(whole)
    all_reduce, all_gather, reduce_scatter = choose.choice([THROUGH_TORCH, DIRECT])
    match choose.randrange(10):
        case 0:
            return all_reduce(own, **options), own, sum(firsts)
        case 1:
            expected = sum(firsts) if rank == root else firsts[rank]
            return dist.reduce(own, group_dst=root, **options), own, expected
        case 2:
            return dist.broadcast(own, group_src=root, **options), own, firsts[root]
        case 3:
            return all_gather(output, own, **options), output, torch.cat(firsts)
        case 4:
            output = output[:count]
            return reduce_scatter(output, whole, **options), output, sum(parts(rank))
        case 5:
            return dist.all_to_all_single(output, whole, **options), output, torch.cat(parts(rank))
        case 6:
            outputs = list(output.view(size, count)) if rank == root else None
            work = dist.gather(own, outputs, group_dst=root, **options)
            return (work, output, torch.cat(firsts)) if rank == root else (work, own, firsts[rank])
        case 7:
            inputs, output = list(whole.view(size, count)) if rank == root else None, output[:count]
            return (
                dist.scatter(output, inputs, group_src=root, **options),
                output,
                parts(rank)[root],
            )
        case 8:
            output, tag = output[:count], choose.randrange(3)
            sent = dist.isend(own, group=group, tag=tag, group_dst=(rank + 1) % size)
            work = dist.irecv(output, group=group, tag=tag, group_src=(rank - 1) % size)
            sent.wait()
            return work, output, firsts[rank - 1]
    return dist.barrier(**options), own, firsts[rank]


def _held():
    """Resident bytes, and descriptors."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE"), len(list(Path("/proc/self/fd").iterdir()))


def _calls(groups, shared, numbers):
    # Whole numbers, whose sums are exact in any order.
    values = torch.randint(1 << 20, [3 * LARGEST + PERIOD], generator=torch.manual_seed(0)).float()
    delays, pending = random.Random(dist.get_rank() + numbers.start), []
    rooms = itertools.cycle(shared)
    for number in numbers:
        choose = random.Random(number)
        index = choose.randrange(2)
        if dist.get_rank() in MEMBERS[index]:
            if delays.random() < 0.01:
                time.sleep(delays.random() / 500)
            started = _start(choose, groups[index], values, next(rooms), choose.random() < 0.2)
            pending.append((number, *started))
        while len(pending) > (0 if number == numbers[-1] else PENDING):
            made, work, output, expected = pending.pop(0)
            if work is not None:
                work.wait()
            assert torch.equal(output, expected), f"call {made}"


def _soak(calls):
    groups = [dist.new_group(members) for members in MEMBERS]
    shared = distributed.empty(PENDING + 1, 3 * LARGEST)
    dist.all_reduce(shared.zero_())
    _calls(groups, shared, range(calls, calls + 1000))  # Until the arenas and the heap are in use.
    before = _held()
    _calls(groups, shared, range(calls))
    return before, _held()


def test_no_wrong_element_and_no_growth():
    with Ranks(4) as pool:
        for before, after in pool.run(_soak, CALLS, patience=90 + CALLS / 100):
            assert after[0] - before[0] < 16 << 20  # The heap's own ups and downs.
            assert after[1] == before[1]
