"""Non-maximum suppression with a result of fixed size, so that it runs inside an engine.

``torchvision.ops.nms`` gives as many indices as there are boxes to keep, and an engine cannot be
built for a size that depends on data. Copy ``padded_nms`` into your model in its place:

    keep, is_real = padded_nms(boxes, scores, 0.5, count=100)
    return boxes[keep], torch.where(is_real, scores[keep], 0)

``keep[is_real]`` is ``nms(boxes, scores, 0.5)[:100]``. Select it outside the exported module.
Export unrolls the loop, so the engine grows with ``count``, and not with the number of boxes.
"""

import torch


def padded_nms(boxes, scores, iou_threshold, count, classes=None):
    """The indices of the ``count`` best boxes that survive, and which of those are real.

    ``boxes`` has rows of x1, y1, x2, y2. With ``classes``, a box suppresses only those of its own
    class, as in ``batched_nms``.
    """
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    places = torch.arange(boxes.shape[0], device=boxes.device)
    is_left = torch.ones_like(scores, dtype=torch.bool)
    scores = scores.clamp(min=torch.finfo(scores.dtype).min)  # above those that are gone
    keep, is_real = [], []
    for _ in range(count):
        best = torch.where(is_left, scores, -torch.inf).argmax(0, keepdim=True)
        keep.append(best)
        is_real.append(is_left[best])
        box = boxes[best]
        sides = torch.minimum(boxes[:, 2:], box[:, 2:]) - torch.maximum(boxes[:, :2], box[:, :2])
        shared = sides.clamp(min=0).prod(1)
        overlaps = shared / (areas + areas[best] - shared) > iou_threshold
        if classes is not None:
            overlaps = overlaps & (classes == classes[best])
        is_left = is_left & ~overlaps & (places != best)
    return torch.cat(keep), torch.cat(is_real)
