"""Wrapping a tall map into columns, as a newspaper does: models are long and screens are wide."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import ceil, sqrt
from string import ascii_uppercase

from trtviz.maps.drawing import Box, Cluster, Link

SCREEN_HEIGHT = 760
"""In points, as all heights here."""
USUAL_COLUMNS = 3
LINE_HEIGHT, BOX_GAP, FRAME_GAP = 11, 44, 50
FRAME_DAMAGE = {"repeat": 14, "module": 3}
JOINT = "joint"


def wrap(boxes: list[Box], links: list[Link]) -> tuple[list[list[Box]], list[Link]]:
    """A link between columns becomes two, which end and start at joints with the same letter."""
    cuts = [0, *_cuts(boxes, links), len(boxes)]
    columns = [list(_continued(boxes, start, end)) for start, end in pairwise(cuts)]
    column_of = {box.key: index for index, column in enumerate(columns) for box in column}
    titles = {box.key: box.title for box in boxes}
    letters: dict[str, str] = {}
    joints: dict[str, Box] = {}
    wrapped = []
    for link in links:
        start, end = column_of[link.source], column_of[link.target]
        if start == end:
            wrapped.append(link)
            continue
        letter = letters.setdefault(link.source, _letter(len(letters)))
        leave, enter = (f"{JOINT} {letter} {column}" for column in (start, end))
        if leave not in joints:
            wrapped.append(Link(link.source, leave, (), link.tooltip))
        wrapped.append(link._replace(source=enter))
        for key, column in ((leave, start), (enter, end)):
            if key not in joints:
                tooltip = (f"From {titles[link.source]}", *link.tooltip)
                joints[key] = Box(key, JOINT, letter, tooltip=tooltip)
                columns[column].append(joints[key])
    return columns, wrapped


def _continued(boxes: list[Box], start: int, end: int) -> Iterator[Box]:
    begun = {frame for box in boxes[:start] for frame in box.frames}
    for box in boxes[start:end]:
        frames = (_again(frame, start) if frame in begun else frame for frame in box.frames)
        yield box._replace(frames=tuple(frames))


def _again(frame: Cluster, start: int) -> Cluster:
    return frame._replace(key=f"{frame.key}_{start}", title=(*frame.title[:1], "continued"))


def _letter(number: int) -> str:
    turn, letter = divmod(number, len(ascii_uppercase))
    return f"{ascii_uppercase[letter]}{turn or ''}"


def _cuts(boxes: list[Box], links: list[Link]) -> Iterator[int]:
    """Near each even share of the height, the place that cuts the fewest links and repeats."""
    tops = [0, *accumulate(_bottoms(boxes, links), max)]
    screens = tops[-1] / SCREEN_HEIGHT
    if screens < 2:
        return
    count = min(ceil(screens - 0.3), max(USUAL_COLUMNS, round(sqrt(screens * 2))))
    share, damage, last = tops[-1] / count, _damage(boxes, links), 0
    for column in range(1, count):
        costs = [
            (damage[at] + 40 * (tops[at] / share - column) ** 2, at)
            for at in range(last + 1, len(boxes))
        ]
        if costs:
            yield (last := min(costs)[1])


def _bottoms(boxes: list[Box], links: list[Link]) -> Iterator[int]:
    """Roughly how far down each box would end in one column."""
    incoming, bottoms = defaultdict(list), dict[str, int]()
    for link in links:
        incoming[link.target].append(link)
    frames = {box.key: set(box.frames) for box in boxes}
    for box in boxes:
        ends = (
            bottoms.get(link.source, 0)
            + LINE_HEIGHT * len(link.label)
            + FRAME_GAP * len(frames[box.key] - frames[link.source])
            for link in incoming[box.key]
        )
        bottoms[box.key] = max(ends, default=0) + BOX_GAP + LINE_HEIGHT * len(box.lines)
        yield bottoms[box.key]


def _damage(boxes: list[Box], links: list[Link]) -> list[float]:
    """What a cut before each box costs the reader."""
    place = {box.key: at for at, box in enumerate(boxes)}
    reach: dict[int, int] = {}
    for link in links:
        start, end = sorted((place[link.source], place[link.target]))
        reach[start] = max(reach.get(start, 0), end)
    steps = [0.0] * (len(boxes) + 1)
    for start, end in reach.items():
        steps[start + 1] += 1
        steps[end + 1] -= 1
    damage = list(accumulate(steps))
    for at, (above, below) in enumerate(pairwise(boxes), 1):
        shared = set(above.frames) & set(below.frames)
        damage[at] += sum(FRAME_DAMAGE.get(frame.look, 2) for frame in shared)
        damage[at] += 100 * ("port" in (above.look, below.look))  # a port stays with its box
    return damage
