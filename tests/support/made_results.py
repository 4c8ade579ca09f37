"""Results written out as records, for the tests of what only reads them."""

from dataclasses import replace

from parity.records.details import Details
from parity.records.pipeline import Pipeline, StageSummary
from parity.records.results import CaseResult, CpuNode, Culprit, Finding, Placement, Result, Source, TargetResult
from parity.records.watching import JudgedModel, Watched, WatchedSession


def case(status="match", name="model", spec="web", *, culprits=(), on_cpu=(), cause=None, known=False, **details):
    findings = [Finding(cause, "error", f"It was {cause}.")] if cause else []
    if on_cpu:
        findings.append(Finding("cpu-fallback", "error" if status == "fallback" else "warning", "Some ran on the CPU."))
    placement = Placement(1, len(on_cpu), tuple(CpuNode(node, "Hardmax", "no kernel") for node in on_cpu))
    target = TargetResult(spec, f"{spec}@1", status, known, placement=placement, findings=tuple(findings))
    blamed = tuple(Culprit(target.id, node, "Add") for node in culprits)
    return CaseResult(name, 0, "cpu", (), (target,), culprits=blamed, details=Details(**details))


def result(*cases):
    return Result(cases, {"parity": "0"})


def on_targets(*cases):
    """One case with the targets of all."""
    targets, culprits = (sum((getattr(each, name) for each in cases), ()) for name in ("targets", "culprits"))
    return replace(cases[0], targets=targets, culprits=culprits)


def pipeline_result():
    """On the web its first stage goes wrong at the second step, and then the next stage throws."""

    def step(stage, number, status, **more):
        name, place = f"{stage} step {number}", {"stage": stage, "step": number}
        return on_targets(case(status, name, **more, **place), case(spec="native"))

    providers = dict.fromkeys(("web", "native"), "WebGpuExecutionProvider")
    stages = tuple(StageSummary(name, "", "gpu", 2, 2048, 10, providers) for name in ("encoder", "decoder"))
    return result(
        step("encoder", 1, "match"),
        step("encoder", 2, "mismatch", culprits=["wrong"]),
        step("decoder", 1, "error", cause="bad-shape"),
        case("error", "free run", cause="bad-shape", pipeline=Pipeline("speak", stages)),
    )


def watched_page(culprit=None):
    """A page that ran one model on the GPU, and got wrong values from the node `culprit` if there is one."""
    status = "mismatch" if culprit else "match"
    page = case(status, spec="captured")
    page = replace(page, targets=(replace(page.targets[0], id="captured"),))
    rerun = case(status, spec="web:webgpu")
    findings = ()
    if culprit:
        rerun = replace(rerun, culprits=(Culprit("web:webgpu@1", culprit, "Add", source=Source("net/a.py", 4)),))
        fix = f'Add this to the options. It was run and passed:\n  forceCpuNodeNames: ["{culprit}"]'
        findings = (Finding("wrong-values", "error", "The page got wrong values from /model.onnx.", fix),)
    judged = JudgedModel("/model.onnx", (1,), result(on_targets(rerun, page)))
    session = WatchedSession("page", "WebGpuExecutionProvider", Placement(2, 0), 1, 2)
    return Watched("dist", findings, True, 2, runtimes=("onnxruntime-web",), sessions=(session,), judged=(judged,))
