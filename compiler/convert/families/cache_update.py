"""Writing a key-value cache where it lies, by the one layer whose output may be its input."""

import torch

from compiler.convert.families.scatter import index_copy
from compiler.convert.network import Network
from compiler.convert.registry import converter
from compiler.convert.shaping import arange, expand, larger, narrow, reshape, size, smaller
from compiler.convert.tensor import Tensor
from compiler.program.cache_update import AXIS, UPDATE_CACHE


@converter(UPDATE_CACHE)
def update_cache(
    net: Network, cache: Tensor, start: Tensor, source: Tensor, *, check: bool
) -> Tensor:
    length, count = size(cache, AXIS), size(source, AXIS)
    first = reshape(start.to(torch.int64), [1])
    if check:
        positions = arange(net, count) + first
        net.require((positions > -1) & (positions < length), "a cache's position is out of range")
    # The layer would write wherever it is told, so a run that fails the check stays inside.
    count = smaller(count, length)
    first = net.tensor(larger(smaller(first, length - count), 0), torch.int64)
    source = narrow(source, AXIS, 0, count)
    if net.node not in net.overwriting:
        return index_copy(net, cache, AXIS, arange(net, count) + first, source)
    starts = expand(first.to(torch.int32), [size(cache, 0)])
    layer = net.layer("kv_cache_update", cache, source, starts, net.trt.KVCacheMode.LINEAR)
    net.overwriting[net.node] = updated = net.output(layer)
    return updated
