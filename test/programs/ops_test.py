"""Every op's values, dtypes, gradients and errors against PyTorch's, on seeded random arguments.

OP_CASES sets the number of cases for each op.
"""

import os
import subprocess
import sys
import unittest
import warnings

from script_support import BUILD, ROOT, skip_script

try:
    import torch
except ImportError as error:
    skip_script(error)

from op_arguments import ARGUMENTS, Draw

sys.path.append(str(ROOT / "tools/bench"))
import run_ops  # noqa: E402

PROGRAM = BUILD / "run_ops"
CASES = int(os.environ.get("OP_CASES", 20))
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
# Losses of 16-bit inputs are float32, as under PyTorch's autocast.
LOSSES = ("_loss", "cross_entropy", "with_logits", "kl_div")


def is_tensor(x):
    return isinstance(x, torch.Tensor)


def expectation(case):
    """PyTorch's dtypes, with its values in float64; or its error. This also gives the case its weights."""
    function = run_ops.torch_function(case.name)
    wide = [
        x.detach().double().requires_grad_(x.requires_grad) if is_tensor(x) and x.is_floating_point() else x
        for x in case.arguments
    ]
    try:
        with torch.no_grad():
            native = run_ops.as_list(function(*case.arguments))
    except (RuntimeError, IndexError, ValueError) as error:
        return error
    expected = {}
    outputs = run_ops.as_list(function(*wide))
    for i, (output, like) in enumerate(zip(outputs, native, strict=True)):
        dtype = torch.promote_types(like.dtype, torch.float32) if case.name.endswith(LOSSES) else like.dtype
        expected[f"output{i}"] = (output.detach() if like.is_floating_point() else like).to(dtype)
        if output.requires_grad:
            case.weights.append((torch.randint(1, 17, output.shape) / 16).to(dtype))
    if case.weights:
        torch.autograd.backward(outputs[: len(case.weights)], [weight.double() for weight in case.weights])
    for i, x in enumerate(wide):
        if is_tensor(x) and x.grad is not None:
            expected[f"grad{i}"] = x.grad.to(case.arguments[i].dtype)
    return expected


def check(case, actual, expected):
    if isinstance(actual, str) or isinstance(expected, Exception):
        assert isinstance(actual, str), f"PyTorch refuses: {expected}"
        assert isinstance(expected, Exception), actual
        return
    assert actual.keys() == expected.keys(), f"got {list(actual)}"
    dtypes = [x.dtype for x in [*case.arguments, *expected.values()] if is_tensor(x)]
    for name, value in expected.items():
        tolerance = scale = 0
        if value.is_floating_point():
            tolerance = max(TOLERANCES.get(dtype, 0) for dtype in dtypes)
            if case.name == "log_softmax":  # Its backward, like PyTorch's, exponentiates the rounded output.
                tolerance *= 4
            # A sum that cancels keeps the error of its terms, which are of about the weights' size.
            scale = value.double().nan_to_num(0, 0, 0).abs().mean().nan_to_num().clamp(min=0.25).item()
        torch.testing.assert_close(
            actual[name],
            value,
            rtol=tolerance,
            atol=tolerance * scale,
            equal_nan=True,
            msg=f"{name}: {{}}".format,
        )


class OpsTest(unittest.TestCase):
    def compare(self, device):
        warnings.simplefilter("ignore")  # About the statistics of empty tensors.
        torch.set_num_threads(1)
        torch.manual_seed(0)
        cases = [
            run_ops.Case(name, make(Draw(f"{name} {seed}", has_float64=device == "cpu")))
            for name, make in ARGUMENTS.items()
            for seed in range(CASES)
        ]
        expected = [expectation(case) for case in cases]
        actual = run_ops.results(PROGRAM, device, cases)
        failures = []
        for case, ours, theirs in zip(cases, actual, expected, strict=True):
            try:
                check(case, ours, theirs)
            except AssertionError as error:
                failures.append(f"{case}: {' '.join(str(error).split())}")
        self.assertFalse(len(failures), "\n" + "\n".join(failures))
        computed = {case.name for case, ours in zip(cases, actual, strict=True) if not isinstance(ours, str)}
        self.assertEqual(computed, ARGUMENTS.keys())

    def test_cpu(self):
        self.compare("cpu")

    def test_cuda(self):
        probe = subprocess.run([PROGRAM, "cuda", "", ""], capture_output=True, text=True)
        if "is not available" in probe.stderr:
            self.skipTest("no GPU")
        self.compare("cuda")


if __name__ == "__main__":
    unittest.main()
