"""The counts of a sweep, and each model that is not right."""

from collections import Counter

OUTCOMES = ("passes", "differs", "fails the check", "error", "no result")
COLUMNS = ("Sizes", "Precision", "Models", "One engine", *map(str.capitalize, OUTCOMES))


def lines(rows):
    exported = [row for row in rows if row["step"] != "export"]
    yield f"| {' | '.join(COLUMNS)} |"
    yield "| --- " * len(COLUMNS) + "|"
    others = []
    for dynamic, precision in sorted({(r["dynamic"], p) for r in rows for p in r["precisions"]}):
        run = [r for r in exported if r["dynamic"] == dynamic and precision in r["precisions"]]
        outcomes = [(row["name"], *_outcome(row, precision)) for row in run]
        counts = Counter(outcome for _, outcome, _ in outcomes)
        whole = sum(map(_is_one_engine, run))
        sizes = "dynamic" if dynamic else "fixed"
        cells = sizes, precision, len(run), whole, *(counts[outcome] for outcome in OUTCOMES)
        yield f"| {' | '.join(map(str, cells))} |"
        others += [
            f"{name}, {sizes}, {precision}: {outcome}: {detail}"
            for name, outcome, detail in outcomes
            if outcome != "passes"
        ]
    yield f"\nOf {len(rows)} tries, {len(rows) - len(exported)} gave no export."
    yield f"Of the {len(exported)} exports, {sum(map(_is_one_engine, exported))} are one engine.\n"
    yield from sorted(others)
    yield from _checks(exported)


def _checks(rows):
    """What the known-answer test said, which only runs on a GPU."""
    runs = [
        (row["name"], p, row.get(p, {}).get("checks")) for row in rows for p in row["precisions"]
    ]
    said = [(name, p, *check) for name, p, checks in runs if checks for check in checks.items()]
    if said:
        counts = Counter(status for _, _, status, _ in said)
        yield f"\nThe check: {', '.join(f'{n} {status}' for status, n in counts.items())}.\n"
    for name, precision, status, message in sorted(said):
        if status == "untested":
            yield f"{name}, {precision}: {status}: {message}"


def _is_one_engine(row):
    return (row.get("engines"), row.get("in_torch")) == (1, 0)


def _outcome(row, precision):
    result = row.get(precision)
    if result is None:
        return "no result", f"{row['error']} during {row['step']}"
    if "error" in result:
        return "error", result["error"]
    has_peer = precision == "fp16" and "autocast_error" in row
    beside = f"; torch.autocast is off by {row['autocast_error']:.3g}" if has_peer else ""
    detail = f"[{result.get('cause')}] {result['worst']}{beside}"
    if "checks" not in result:
        verified = "passed" if result["passed"] else "failed"
        return "no result", f"{row['error']} during {row['step']}; verify {verified}: {detail}"
    if refusal := result["checks"].get("refused"):
        return "fails the check", f"{refusal}; verify: {detail}"
    return "passes" if result["passed"] else "differs", detail
