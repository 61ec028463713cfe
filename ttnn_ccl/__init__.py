"""Collective operations over a mesh of CPU or CUDA devices, with the API of Tenstorrent's ttnn."""

import pkgutil as _pkgutil

# torch comes before the extension, so that the two share torch's OpenMP runtime.
import torch as _torch

# Python run from a checkout finds the sources first; the extension is in the installed copy.
__path__ = _pkgutil.extend_path(__path__, __name__)

from ttnn_ccl import _torch_ops, transformer
from ttnn_ccl._collectives import all_gather, all_reduce, line_all_gather, reduce_scatter
from ttnn_ccl._conversion import (
    aggregate_as_tensor,
    combine_device_tensors,
    deallocate,
    from_callback,
    from_device,
    from_torch,
    get_device_tensors,
    to_device,
    to_torch,
)
from ttnn_ccl._dtypes import DataType
from ttnn_ccl._enums import (
    ROW_MAJOR_LAYOUT,
    TILE_LAYOUT,
    TILE_SIZE,
    AllReduceFusionOp,
    AllReduceStrategy,
    Layout,
    ReduceType,
    Topology,
)
from ttnn_ccl._errors import (
    ArgumentError,
    ArgumentTypeError,
    CommunicationError,
    Error,
    OutOfMemoryError,
)
from ttnn_ccl._fused import all_reduce_fused
from ttnn_ccl._mappers import (
    ConcatMesh2dToTensor,
    ConcatMeshToTensor,
    MeshToTensor,
    ReplicateTensorToMesh,
    ShardTensor2dMesh,
    ShardTensorToMesh,
    TensorToMesh,
)
from ttnn_ccl._mesh import (
    MeshDevice,
    close_mesh_device,
    create_mesh_device,
    open_mesh_device,
    synchronize_device,
)
from ttnn_ccl._quantization import dequantize_fp8, dequantize_nvfp4
from ttnn_ccl._shapes import MeshCoordinate, MeshShape, Shape
from ttnn_ccl._tensor import Tensor
from ttnn_ccl.compute._elementwise import (
    UnaryOpType,
    add,
    gelu,
    mul,
    multiply,
    relu,
    silu,
    subtract,
)
from ttnn_ccl.compute._map import map_shards
from ttnn_ccl.compute._matmul import linear, matmul
from ttnn_ccl.compute._movement import (
    concat,
    embedding,
    permute,
    reshape,
    slice,
    transpose,
    typecast,
)
from ttnn_ccl.compute._reductions import argmax, rms_norm, softmax

__version__ = "0.1.0"

bfloat16 = DataType.BFLOAT16
float16 = DataType.FLOAT16
float32 = DataType.FLOAT32
float64 = DataType.FLOAT64
float8_e4m3fn = DataType.FLOAT8_E4M3FN
int8 = DataType.INT8
int16 = DataType.INT16
int32 = DataType.INT32
int64 = DataType.INT64
uint8 = DataType.UINT8
uint16 = DataType.UINT16
uint32 = DataType.UINT32
