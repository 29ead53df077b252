"""Functions that only move data, in groups. Each group becomes one engine with many outputs.

``x`` has the shape [3, 4, 6]. Where it is dynamic, its axes range over 1-5, 2-7 and 4-9.
"""

import torch
import torch.nn.functional as F

aten = torch.ops.aten
ROWS = torch.tensor([1, 0, -1])
GRID = torch.tensor([[0], [-1]])
ONE, PAIR, REPEATS = torch.tensor(-2), torch.tensor([1, 0]), torch.tensor([1, 0, 1])


def reshaping(x):
    batch, height, width = x.shape
    return (
        x.view(batch, -1),
        x.reshape(-1, width),
        aten._unsafe_view(x, [batch * height, width]),
        x.flatten(),
        x.flatten(-3, -2),
        x.flatten(1).unflatten(-1, (-1, width)),
        x.flatten().view_as(x),
        x[None, :, None].squeeze((0, -3)),
        x.unsqueeze(-1).squeeze(-1),
        aten.view_copy(x, [-1]),
        x.clone(),
    )


def reordering(x):
    return (
        x.permute(2, -3, 1),
        x.transpose(0, -1),
        x[0].t(),
        x[0].T,
        x.mT,
        x.movedim(0, -1),
        x.movedim((0, 1), (2, 0)),
        x.swapaxes(0, 1).contiguous(),
        x.flip(0, -1),
        x.roll(2, 1),
        x.roll((-7, 11), (0, -1)),
        x.roll(5),
    )


def repeating(x):
    return (
        x[:, None].expand(2, -1, 3, -1, -1),
        x[:, :1].expand_as(x),
        x[0, 0].broadcast_to(x.shape),
        aten.copy(x, x[0]),
        x.repeat(2, 1, 2, 3),
        x[:, :1].repeat(1, x.shape[0], 1),
        x.tile(2),
        x.repeat_interleave(2, dim=-2),
        x.repeat_interleave(3),
    )


def shuffling(x):
    image = x[:, None].repeat(1, 8, 1, 1).flip(-1)
    image = torch.cat([image[:, :3], image[:, 3:].roll(1, -1)], 1)
    return (
        F.pixel_shuffle(image, 2),
        F.pixel_unshuffle(F.pixel_shuffle(image, 2).flip(-1), 2),
        F.channel_shuffle(image, 2),
    )


def slicing(x):
    return (
        x[:, 1:],
        x[..., -3:-1],
        x[..., 1:100:2],
        x[..., -100:3],
        x[..., ::1000],
        x[:, :, : x.shape[2] - 1],
        x[:, :, -(x.shape[2] // 2) :],
        x[-1],
        x[0, -2, 3],
        x.narrow(-1, -3, 2),
        x.select(1, x.shape[1] - 1),
    )


def joining(x):
    first, rest = x.split([1, x.shape[2] - 1], -1)
    return (
        torch.cat([rest, first, x], -1),
        torch.cat([x, x[:0], x.new_empty(0)]),
        torch.stack([x, x.flip(1)], -1),
        *x[..., :3].unbind(-1),
        *x[..., :4].split(3, -1),
        *x[..., :4].chunk(3, -1),
        *x.tensor_split([1, -1], -1),
    )


def windows(x):
    return (
        x.unfold(-1, 2, 1),
        x[..., :4].unfold(2, 3, 2),
        x.tril(),
        x.triu(-1),
        x[:, :2].diagonal(1, 1, -1),
        x[:, :2].diagonal(-1, -1, 1),
        torch.diag_embed(x, -1, 0, 2),
    )


def indexing(x):
    return (
        x[GRID],
        x[:, ROWS],
        x[:, GRID, ROWS],
        x[GRID, :, ROWS],
        x[:, None][:, GRID, :, ROWS],
        x[GRID, ROWS, ONE],
        x.index_select(-1, ROWS.abs().int()),
        x.gather(1, GRID.abs()[None]),
        x.take(ROWS),
        F.embedding(GRID.abs(), x[0]),
    )


def scattering(x):
    y = x.flip(-1)
    return (
        x.scatter(-1, PAIR[None, None], y),
        x.scatter(1, PAIR[None, :, None], 1),
        x.index_copy(1, PAIR, y[:, :2]),
        x.index_fill(-1, ROWS, 0),
        aten.index_put(x, [None, PAIR, PAIR - 2], y[:, 0, :2]),
        aten.index_put(x, [GRID[:1], None, ROWS], y[0, :, 0]),
        aten.index_put(x, [x[..., 0].bool()], y[0, 0]),
        x.masked_scatter(y[0].bool(), y),
    )


def writing_views(x):
    y = x.flip(-1)
    return (
        x.slice_scatter(y[..., 1:-1], 2, 1, -1),
        x.slice_scatter(y[..., 1::2], -1, 1, 100, 2),
        x.select_scatter(y[0], 0, -1),
        x.select_scatter(y[..., 0], 2, 1),
        x[:, :2].diagonal_scatter(y[:, 0, :2], -1, 2, 1),
    )


def accumulating(x):
    y = x.flip(-1)
    x, index = x[..., :4], REPEATS[None, None]
    return (
        x.scatter_add(-1, index, y),
        x.scatter_reduce(2, index, y, "amax"),
        x.scatter_reduce(2, index, y, "amin", include_self=False),
        x.scatter_reduce(2, index, y, "prod"),
        x.index_add(2, REPEATS, y[..., :3]),
        aten.index_put(x, [None, None, REPEATS], y[..., :3], True),
    )


def padding(x):
    return (
        F.pad(x, (1, 2, 0, 1, 2, 0)),
        F.pad(x, (-1, 2, 1, -1), value=1),
        F.pad(x, (x.shape[0], 0)),
        F.pad(x, (2, 1), "circular"),
        F.pad(x, (-1, 2), "circular"),
    )


def padding_with_edges(x):
    return (
        F.pad(x, (3, 1, 1, 0), "reflect"),
        F.pad(x, (-1, 2), "reflect"),
        F.pad(x, (5, -1, 2, 3), "replicate"),
        F.pad(x[None], (1, 1, 1, 1, 2, 2), "replicate"),
        F.unfold(x[:, None], (2, 3), dilation=(1, 2), padding=(1, 2)),
        F.unfold(x[..., :4], 2, stride=(1, 2), padding=1),
    )


ANY_DTYPE = [
    reshaping,
    reordering,
    repeating,
    shuffling,
    slicing,
    joining,
    windows,
    indexing,
    scattering,
    writing_views,
    accumulating,
    padding,
]
GROUPS = [*ANY_DTYPE, padding_with_edges]
