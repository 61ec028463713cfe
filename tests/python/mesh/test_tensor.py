import copy
import pickle

import pytest
import torch

import ttnn_ccl as ttnn


class Tagged(ttnn.Tensor):
    pass


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_host_tensor_keeps_its_values_and_attributes(duplicate):
    original = Tagged(torch.arange(3.0), layout=ttnn.TILE_LAYOUT)
    original.tag = "a"
    made = duplicate(original)
    assert (type(made), made.tag, made.layout, made.to_list()) == (
        Tagged,
        "a",
        ttnn.TILE_LAYOUT,
        [0, 1, 2],
    )
