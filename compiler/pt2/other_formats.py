"""What a file is, when it is not an exported program, and how to get one."""

from pathlib import Path

EXPORT = 'torch.export.save(torch.export.export(model, example_inputs), "model.pt2")'
FROM_WEIGHTS = f"Load it into its model, then run {EXPORT}."
FROM_SOURCE = f"Go back to the PyTorch model and run {EXPORT}."


def describe_file(path: Path) -> str:
    """The rest of a sentence about a file that is not a readable zip."""
    try:
        with path.open("rb") as stream:
            head = stream.read(512)
    except OSError as error:
        return f"cannot be read: {error.strerror}. Check the path."
    if not head:
        return f"is empty. Copy it again, or make it with {EXPORT}."
    if head.startswith(b"PK"):
        return "is a truncated or damaged zip archive. Copy or export it again."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model. Run `git lfs pull`."
    if head[8:10] == b'{"' or head[8:11] == b"{}":
        return f"is a safetensors file: weights with no graph. {FROM_WEIGHTS}"
    if head[:4] in (b"ftrt", b"ptrt") or path.suffix in (".engine", ".plan", ".trt"):
        return f"is a built TensorRT engine, not an exported program. {FROM_SOURCE}"
    if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05":
        return f"is a pickle, such as an old torch.save checkpoint. {FROM_WEIGHTS}"
    if head[:1] == b"\x08" and head[2:3] in b"\x12\x1a\x22\x28\x32\x3a":
        return f"is an ONNX model, not an exported program. {FROM_SOURCE}"
    if head.lstrip()[:15].lower().startswith((b"<!doctype", b"<html")):
        return "is a web page, not a model. Download the raw file again."
    return f"is not a .pt2 archive. Make one with {EXPORT}."


def describe_zip(names: list[str]) -> str:
    """The rest of a sentence about a zip that holds no exported program."""

    def holds(part: str) -> bool:
        return any(part in f"/{name}" for name in names)

    if holds("/aotinductor/"):
        return f"is an AOTInductor package: compiled code with no graph. {FROM_SOURCE}"
    if holds("/constants.pkl"):
        return f"is a TorchScript archive, not an exported program. {FROM_SOURCE}"
    if holds("/data.pkl"):
        return f"is a torch.save checkpoint, with no graph. {FROM_WEIGHTS}"
    if holds("/serialized_exported_program.json"):
        return (
            "was saved by torch 2.7 or older. Load it there and export it with torch 2.11 or newer."
        )
    if holds(".pt2"):
        return "is a zip with a .pt2 inside. Unzip it first."
    return f"is a zip archive with no exported program in it. Make one with {EXPORT}."
