"""Nodes as the exporters of PyTorch 2.13 leave them. A slow test holds these forms against the real exporters."""

from onnx import helper

TORCH = "/env/lib/python3.11/site-packages/torch"
CODE = "f = F.leaky_relu(f, 0.5)"


def as_dynamo(node, file="net/detector.py", line=46, code=CODE, module="stages.0", torch=TORCH):
    frames = [
        (file, 13, "f = self.stages(x)"),
        (f"{torch}/nn/modules/container.py", 253, "input = module(input)"),
        (file, line, code),
        (f"{torch}/nn/modules/activation.py", 922, "return F.leaky_relu(input)"),
    ]
    trace = "\n  ".join(f'File "{path}", line {number}, in forward\n    {text}' for path, number, text in frames)
    scopes = ["", module.partition(".")[0], module, "leaky_relu"]
    props = {"pkg.torch.onnx.stack_trace": trace, "pkg.torch.onnx.name_scopes": repr(scopes)}
    helper.set_metadata_props(node, props)
    return node


def as_torchscript(node, name, *frames):
    """With `verbose=True` there are frames, the innermost first. Each is a file and a line."""
    node.name = name
    outside = [(f"{TORCH}/jit/_trace.py", 131), (f"{TORCH}/onnx/__init__.py", 334), ("export.py", 6)]
    if frames:
        node.doc_string = "".join(f"{file}({line}): forward\n" for file, line in (*frames, *outside))
    return node
